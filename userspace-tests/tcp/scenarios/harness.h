/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* Runs two-process socket scenarios whose expected results are Linux TCP's.
 * Only plain libc calls are used, so any socket layer can be put underneath.
 *
 *   PROGRAM [WAY] ADDRESS [CASE... | -CASE...]
 *
 * WAY says how the program has been started, and so what the module's counters must show:
 *
 *   --required  RDMA is required. Each case gets a link, and TCP is given no byte.
 *   --rdma      The switch comes before the first byte. TCP is given none, but see GOES_BACK
 *               and abandon_bytes().
 *   --default   Connections start on TCP, and each could switch.
 *   --random    The same, and they switch at offsets that are drawn from the variable SEED.
 *   --flaky     As --random, while flaky.sh breaks links. So they also go back, and switch again.
 *   --fallback  Each case has a plain connection, and gets no link.
 *
 * The variable CASE selects the cases whose names contain it.
 * SLOWDOWN multiplies the time that a case may take.
 * SERVER_NETNS=/run/netns/NAME puts the serving end in that network namespace.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../../uapi/rdmafd.h"
#include "../../abi/support/runner.h"

#define SLOWDOWN atoi(getenv("SLOWDOWN") ?: "1")
#ifndef CASE_SECONDS
#define CASE_SECONDS (30 * SLOWDOWN)
#endif
#define WAIT_MS (10000 * SLOWDOWN)
enum { MAX_CASES = 128 };

enum way { UNCHECKED, REQUIRED, RDMA_FIRST, DEFAULT, RANDOM, FLAKY, FALLBACK, WAYS };
enum course { USUAL, KEPT_OUT, BACK_TO_TCP };

struct scenario {
	int number;
	void (*server)(int listener);
	void (*client)(void);
	enum course course;
};
static int first_port, to_other, from_other;
static struct sockaddr_in address;
static bool is_server;
static enum way way;
/* Whether RDMA carries a connection's first byte. */
static bool rdma;
/* Whether connections switch at random offsets. */
static bool at_random;
static unsigned case_seed;
/* Runs once both ends have gone, however they went. */
static void (*clean_up)(void);
static char **chosen_cases;

EMPTY_FIXTURE(scenario)
static void run_scenario(const struct scenario *c);

/* Each end has an alarm, so the runner's timeout is only a last resort. */
#define CASE(name)                                                            \
	static void name##_server(int), name##_client(void);                  \
	static enum course name##_course;                                     \
	TEST_F_TIMEOUT(scenario, name, 2 * CASE_SECONDS)                      \
	{                                                                     \
		run_scenario(&(struct scenario){ __COUNTER__, name##_server, name##_client, \
						 name##_course });            \
	}
#define SERVER(name) CASE(name) static void name##_server(int listener __attribute__((unused)))
#define CLIENT(name) static void name##_client(void)
/* Follows a case whose client is kept out. It then fails if an RDMA connection was made. */
#define NEVER_CONNECTS(name) static enum course name##_course = KEPT_OUT;
/* Follows a case in which TCP, if it is allowed, may carry bytes although the switch is due. */
#define GOES_BACK(name) static enum course name##_course = BACK_TO_TCP;
#define CHECK(holds)                                                          \
	do {                                                                  \
		if (!(holds)) {                                               \
			dprintf(2, "# line %d: %s (errno: %m)\n", __LINE__, #holds); \
			_exit(1);                                             \
		}                                                             \
	} while (0)
#define FAILS(call, code) CHECK((call) == -1 && errno == (code))

/* A side channel that orders the two ends without using the connection. */
static inline void tell(void) { CHECK(write(to_other, "", 1) == 1); }
static inline void await(void) { char c; CHECK(read(from_other, &c, 1) == 1); }

static inline struct rdmafd_status status_of(int fd)
{
	struct rdmafd_status status;
	CHECK(ioctl(fd, RDMAFD_IOC_STATUS, &status) == 0);
	return status;
}

static inline int set_own(int fd, int name, __u64 value)
{
	/* The module would upgrade the socket only at its connect or its listen. */
	setsockopt(fd, IPPROTO_TCP, TCP_ULP, RDMAFD_ULP, sizeof RDMAFD_ULP);
	return setsockopt(fd, RDMAFD_SOL, name, &value, sizeof value);
}

static inline unsigned draw_below(unsigned limit) { return rand_r(&case_seed) % limit; }

/* Most cases move only a few bytes, so most offsets are small. */
static inline int draw_switch(int fd)
{
	if (at_random)
		CHECK(!set_own(fd, RDMAFD_OPT_SWITCH_AFTER, 1 + draw_below(draw_below(4) ? 8 : 1 << draw_below(19))));
	return fd;
}

static inline int dial(void)
{
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	CHECK(fd >= 0 && connect(draw_switch(fd), (void *)&address, sizeof address) == 0);
	return fd;
}

static inline int answer(int listener)
{
	int fd = accept(listener, NULL, NULL);
	CHECK(fd >= 0);
	return fd;
}

static inline void put(int fd, const char *text)
{
	CHECK(write(fd, text, strlen(text)) == (ssize_t)strlen(text));
}

static inline void fill(int fd, char *buffer, size_t length)
{
	for (ssize_t n; length; buffer += n, length -= n)
		CHECK((n = read(fd, buffer, length)) > 0);
}

static inline void get(int fd, const char *text)
{
	char buffer[256];
	fill(fd, buffer, strlen(text));
	CHECK(memcmp(buffer, text, strlen(text)) == 0);
}

static inline void get_eof(int fd) { char c; CHECK(read(fd, &c, 1) == 0); }

static inline int ready(int fd, int events, int ms)
{
	struct pollfd p = { fd, events, 0 };
	CHECK(poll(&p, 1, ms) >= 0);
	return p.revents;
}

static inline void unblock(int fd) { CHECK(fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK) == 0); }

static inline void reset(int fd)
{
	CHECK(!setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 }, sizeof(struct linger)));
	close(fd);
}

static inline void reap(pid_t pid)
{
	int status;
	CHECK(waitpid(pid, &status, 0) == pid && status == 0);
}

/* The byte that belongs at a stream offset. */
static inline char pattern(size_t at) { return (at * 2654435761u) >> 13; }

static inline void put_pattern(int fd, size_t at, size_t end)
{
	char buffer[70001];
	while (at < end) {
		size_t n = 1 + (at * 31 + 7) % sizeof buffer;
		n = n < end - at ? n : end - at;
		for (size_t i = 0; i < n; i++)
			buffer[i] = pattern(at + i);
		CHECK(write(fd, buffer, n) == (ssize_t)n);
		at += n;
	}
}

static inline void get_pattern(int fd, size_t at, size_t end)
{
	char buffer[50021];
	while (at < end) {
		ssize_t n = read(fd, buffer, end - at < sizeof buffer ? end - at : sizeof buffer);
		CHECK(n > 0);
		for (ssize_t i = 0; i < n; i++)
			CHECK(buffer[i] == pattern(at++));
	}
}

static inline int pattern_file(size_t length)
{
	int fd = memfd_create("pattern", 0);
	put_pattern(fd, 0, length);
	CHECK(lseek(fd, 0, SEEK_SET) == 0);
	return fd;
}

static struct rdmafd_counters module_totals(void)
{
	struct rdmafd_info info;
	int device = open(RDMAFD_DEVICE, O_RDWR);
	CHECK(device >= 0 && ioctl(device, RDMAFD_IOC_INFO, &info) == 0);
	close(device);
	return info.totals;
}

static struct rdmafd_counters counted_between(struct rdmafd_counters old, struct rdmafd_counters new)
{
	return (struct rdmafd_counters){
		.connections = new.connections - old.connections,
		.fallbacks = new.fallbacks - old.fallbacks,
		.sent_bytes = new.sent_bytes - old.sent_bytes,
		.tcp_bytes = new.tcp_bytes - old.tcp_bytes,
		.direct_bytes = new.direct_bytes - old.direct_bytes,
	};
}

/* What the whole module has counted since it had the totals @old. */
static struct rdmafd_counters counted_since(struct rdmafd_counters old) { return counted_between(old, module_totals()); }

static void show_counts(struct rdmafd_counters counted)
{
	dprintf(2, "# %llu links, %llu fallbacks, %llu bytes over RDMA and %llu over TCP\n",
		counted.connections, counted.fallbacks, counted.sent_bytes, counted.tcp_bytes);
}

/* Shared by the two ends and the process that waits for them. */
static struct {
	bool has_happened;
	struct rdmafd_counters totals;
} *abandonment;

/*
 * Call this before ending a connection whose peer will never read what it has been sent. A connection
 * that allows TCP gives such bytes to it, sooner or later, so the case is judged by its counters so far.
 */
static inline void abandon_bytes(void)
{
	if (way == RDMA_FIRST)
		abandonment->totals = module_totals(), abandonment->has_happened = true;
}

static bool anything_sends_on_rdma(void)
{
	struct rdmafd_status entry;
	struct rdmafd_list list = { .entries = (uintptr_t)&entry, .capacity = 1, .entry_size = sizeof entry };
	int device = open(RDMAFD_DEVICE, O_RDWR), count;
	do
		CHECK((count = ioctl(device, RDMAFD_IOC_LIST, &list)) >= 0);
	while (count && (!entry.held || entry.directions[RDMAFD_SEND].transport != RDMAFD_TRANSPORT_RDMA));
	close(device);
	return count;
}

/* Closed connections give their bytes to TCP in the background, which must not count against the next case. */
static void await_the_way_back(void)
{
	for (int waited = 0; anything_sends_on_rdma(); waited += 5, usleep(5000))
		CHECK(waited < WAIT_MS);
}

static void enter_server_network(void)
{
	if (getenv("SERVER_NETNS"))
		CHECK(setns(open(getenv("SERVER_NETNS"), O_RDONLY | O_CLOEXEC), CLONE_NEWNET) == 0);
}

static pid_t start_end(const struct scenario *c, bool serves, int out, int in)
{
	pid_t pid = fork();
	if (pid)
		return pid;
	setpgid(0, 0);
	alarm(CASE_SECONDS);
	to_other = out, from_other = in, is_server = serves, case_seed += serves;
	if (is_server) {
		enter_server_network();
		int on = 1, listener = socket(AF_INET, SOCK_STREAM, 0);
		CHECK(setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0);
		CHECK(bind(listener, (void *)&address, sizeof address) == 0);
		CHECK(listen(draw_switch(listener), 256) == 0);
		tell();
		c->server(listener);
	} else {
		await();
		c->client();
	}
	exit(0);
}

static int run_ends(const struct scenario *c)
{
	int down[2], up[2], status, passed = 1;
	CHECK(pipe(down) == 0 && pipe(up) == 0);
	pid_t server = start_end(c, 1, down[1], up[0]);
	pid_t client = start_end(c, 0, up[1], down[0]);
	close(down[0]), close(down[1]), close(up[0]), close(up[1]);
	for (int left = 2; left; left--) {
		wait(&status);
		if (status && passed && WIFSIGNALED(status))
			dprintf(2, "# ended by signal %d\n", WTERMSIG(status));
		passed &= status == 0;
		if (status || left == 1)
			kill(-server, SIGKILL), kill(-client, SIGKILL);
	}
	return passed;
}

static bool fits_the_way(enum course course, struct rdmafd_counters counted)
{
	if (course == KEPT_OUT)
		return !counted.connections;
	if (way == FALLBACK)
		return counted.fallbacks && !counted.connections;
	if (way == RDMA_FIRST && course == BACK_TO_TCP)
		return counted.connections || counted.tcp_bytes;
	/* If a reader of frames closes before the link has repeated them, TCP does that. */
	if (way == RDMA_FIRST && counted.tcp_bytes <= counted.direct_bytes)
		counted.tcp_bytes = 0;
	/* Unless RDMA is required, an unused connection may be closed before it has its link. */
	if (rdma)
		return (counted.connections || way == RDMA_FIRST) && !counted.fallbacks && !counted.tcp_bytes;
	return course == BACK_TO_TCP || way == FLAKY || !counted.fallbacks;
}

/* Runs both ends, and then checks which transports they used. */
static void run_scenario(const struct scenario *c)
{
	struct rdmafd_counters counted = way ? module_totals() : (struct rdmafd_counters){};
	address.sin_port = htons(first_port + c->number);
	case_seed = (atoi(getenv("SEED") ?: "1") * MAX_CASES + c->number) * 2;
	abandonment = mmap(NULL, sizeof *abandonment, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	CHECK(abandonment != MAP_FAILED);
	bool passed = run_ends(c);
	if (way)
		counted = abandonment->has_happened ? counted_between(counted, abandonment->totals) : counted_since(counted);
	if (way && !fits_the_way(c->course, counted))
		show_counts(counted), passed = false;
	if (clean_up)
		clean_up();
	if (way == RDMA_FIRST && (abandonment->has_happened || c->course == BACK_TO_TCP))
		await_the_way_back(), enter_server_network(), await_the_way_back();
	if (!passed)
		_exit(KSFT_FAIL);
}

static bool is_chosen(const char *variant __attribute__((unused)), const char *name)
{
	for (char **chosen = chosen_cases; *chosen; chosen++)
		if (!strcmp(*chosen + (**chosen == '-'), name))
			return **chosen != '-';
	return !*chosen_cases || **chosen_cases == '-';
}

/* A single case may end before its switch, or move no byte. A whole program may not. */
static int run_and_count(char *program)
{
	struct rdmafd_counters old = module_totals();
	int status = run_selected(program, is_chosen);
	struct rdmafd_counters counted = counted_since(old);
	bool whole = !getenv("CASE") && is_chosen(NULL, "");
	bool needs_tcp = way == DEFAULT || at_random, needs_rdma = rdma || at_random;
	show_counts(counted);
	return status ?: whole && ((needs_tcp && !counted.tcp_bytes) || (needs_rdma && !counted.sent_bytes) ||
				   (way == FLAKY && !counted.fallbacks));
}

/* Programs take turns through the ports, since the last ones' connections are still in TIME_WAIT. */
static int take_ports(void)
{
	int turns = open("/tmp/scenario-turns", O_WRONLY | O_APPEND | O_CREAT, 0644);
	CHECK(write(turns, ".", 1) == 1);
	int turn = lseek(turns, 0, SEEK_CUR);
	close(turns);
	return 10000 + turn % 80 * MAX_CASES;
}

int main(int argc, char **argv)
{
	static const char *const flags[WAYS] = { "", "--required", "--rdma", "--default", "--random", "--flaky", "--fallback" };
	char *program = argv[0];
	for (enum way each = REQUIRED; each < WAYS && argc > 1 && !way; each++)
		if (!strcmp(argv[1], flags[each]))
			way = each, argc--, argv++;
	rdma = way == REQUIRED || way == RDMA_FIRST, at_random = way == RANDOM || way == FLAKY;
	address.sin_family = AF_INET;
	if (argc < 2 || inet_pton(AF_INET, argv[1], &address.sin_addr) != 1)
		return fputs("usage: [WAY] IPV4-ADDRESS [CASE... | -CASE...]\n", stderr), 2;
	first_port = take_ports();
	chosen_cases = argv + 2;
	return way ? run_and_count(program) : run_selected(program, is_chosen);
}
