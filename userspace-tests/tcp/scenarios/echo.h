/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* Cases that talk to an echo server, and the helpers they share.
 *
 * The end under test is the client wherever it can be: after a fall back to
 * TCP the client still holds an endpoint, while the server has a plain socket.
 */
#include "harness.h"

#include <stdatomic.h>
#include <sys/resource.h>
#include <sys/time.h>

enum { BULK = 700001 };

/* Whether connections must reach the fast path. A static program has no shim to take it. */
#ifdef STATIC
#define FAST_PATH false
#else
#define FAST_PATH rdma
#endif

static inline void *echo_connection(void *argument)
{
	char buffer[16384];
	int fd = (long)argument;
	for (ssize_t n; (n = read(fd, buffer, sizeof buffer)) > 0;)
		if (send(fd, buffer, n, MSG_NOSIGNAL) != n)
			break;
	close(fd);
	return NULL;
}

static inline pthread_t start(void *(*body)(void *), int fd)
{
	pthread_t thread;
	CHECK(pthread_create(&thread, NULL, body, (void *)(long)fd) == 0);
	return thread;
}

static inline void *join(pthread_t thread)
{
	void *result;
	CHECK(pthread_join(thread, &result) == 0);
	return result;
}

static inline void echo_until_told(int listener)
{
	struct pollfd p[] = { { listener, POLLIN, 0 }, { from_other, POLLIN, 0 } };
	while (poll(p, 2, -1) > 0 && p[0].revents)
		pthread_detach(start(echo_connection, answer(listener)));
}

static inline void ping(int fd) { put(fd, "ping"), get(fd, "ping"); }

/* A round trip by calls that only sockets have. */
static inline void socket_ping(int fd)
{
	char b[4];
	CHECK(send(fd, "ping", 4, 0) == 4 && recv(fd, b, 4, MSG_WAITALL) == 4);
	CHECK(!memcmp(b, "ping", 4));
}

/* Makes round trips. With FAST_PATH, goes on until one is wholly on the fast path. */
static inline int warm(int fd)
{
	for (ping(fd); FAST_PATH;) {
		__u64 before = status_of(fd).counters.fast_bytes;
		ping(fd);
		if (status_of(fd).counters.fast_bytes == before + 8)
			break;
	}
	/* A link takes some milliseconds, so what follows meets each stage of the switch. */
	if (at_random)
		usleep(draw_below(2) ? 0 : draw_below(30000));
	return fd;
}

/* Defines a case whose body is given a busy connection to an echo server. */
#define ECHOED(name)                                        \
	static void name##_body(int);                       \
	SERVER(name) { echo_until_told(listener); }         \
	CLIENT(name) { name##_body(warm(dial())), tell(); } \
	static void name##_body(int fd __attribute__((unused)))

/* The two ends of a busy connection on which the server then follows a script. */
static inline int dial_warm(void)
{
	int fd = warm(dial());
	put(fd, "over"), get(fd, "over");
	return fd;
}

static inline int answer_warm(int listener)
{
	char word[5] = {};
	int fd = answer(listener);
	while (strcmp(word, "over"))
		fill(fd, word, 4), put(fd, word);
	return fd;
}

static inline int tcp_socket(int flags)
{
	int fd = socket(AF_INET, SOCK_STREAM | flags, 0);
	CHECK(fd >= 0);
	return fd;
}

static inline int connect_to(int fd, in_port_t port)
{
	struct sockaddr_in to = address;
	to.sin_port = port;
	return connect(fd, (void *)&to, sizeof to);
}

static inline in_port_t port_of(int fd)
{
	struct sockaddr_in6 own;
	CHECK(getsockname(fd, (void *)&own, &(socklen_t){ sizeof own }) == 0);
	return own.sin6_port;
}

static inline void tell_port(int fd)
{
	CHECK(write(to_other, &(in_port_t){ port_of(fd) }, 2) == 2);
}

static inline in_port_t await_port(void)
{
	in_port_t port;
	fill(from_other, (char *)&port, 2);
	return port;
}

static inline void set_option(int fd, int level, int name, int value)
{
	CHECK(setsockopt(fd, level, name, &value, sizeof value) == 0);
}

static inline int option(int fd, int level, int name)
{
	int value = -1;
	socklen_t size = sizeof value;
	CHECK(getsockopt(fd, level, name, &value, &size) == 0 && size == sizeof value);
	return value;
}

static inline void set_timeout(int fd, int name, int ms)
{
	struct timeval limit = { ms / 1000, ms % 1000 * 1000 };
	CHECK(setsockopt(fd, SOL_SOCKET, name, &limit, sizeof limit) == 0);
}

static inline void await_bytes(int fd, int count)
{
	for (int n; ioctl(fd, FIONREAD, &n) || n < count;)
		usleep(1000);
}

/* Sends the pattern until no more is taken, and returns how much was. */
static inline size_t stuff(int fd)
{
	char block[8192];
	size_t at = 0;
	set_option(fd, SOL_SOCKET, SO_SNDBUF, 16384);
	for (bool quiet = false;;) {
		for (size_t i = 0; i < sizeof block; i++)
			block[i] = pattern(at + i);
		ssize_t n = send(fd, block, sizeof block, MSG_DONTWAIT);
		CHECK(n > 0 || errno == EAGAIN);
		/* Room that is too small for POLLOUT may come during the wait, so one more send follows. */
		if (n > 0)
			at += n, quiet = false;
		else if (quiet)
			return at;
		else
			quiet = !ready(fd, POLLOUT, 100 * SLOWDOWN);
	}
}

static inline void drain(int fd)
{
	char sink[65536];
	while (read(fd, sink, sizeof sink) > 0)
		;
}

/* Waits until every other thread of this process sleeps in the kernel. */
static inline void await_sleepers(void)
{
	for (int awake = 2; awake > 1;) {
		glob_t found;
		usleep(5000);
		CHECK(glob("/proc/self/task/*/stat", 0, NULL, &found) == 0);
		awake = 0;
		for (size_t i = 0; i < found.gl_pathc; i++) {
			char state = 'S';
			FILE *f = fopen(found.gl_pathv[i], "r");
			if (f && fscanf(f, "%*d %*s %c", &state) == 1)
				awake += state != 'S';
			if (f)
				fclose(f);
		}
		globfree(&found);
	}
}

static inline void handle(int signal, void (*handler)(int), int flags)
{
	struct sigaction action = { .sa_handler = handler, .sa_flags = flags };
	CHECK(sigaction(signal, &action, NULL) == 0);
}

static inline void do_nothing(int signal) { (void)signal; }

/* Hides a bad argument from the compiler. */
#define OPAQUE(value) ({ __typeof__(value) volatile hidden = (value); hidden; })
