/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* One connection that allows both transports, on which every byte in each direction is checked. */
#define CASE_SECONDS (45 * SLOWDOWN)
#include "front.h"

enum {
	/* The connection asks for a link after this many bytes. */
	THRESHOLD = 10000,
	/* TCP's buffers are kept to this, so that they cannot hold all of BULK. */
	BUFFER = 65536,
	BULK = 1 << 20,
	/* A write of this size never has to wait for the reader. */
	PIECE = 3001,
};

/* The connection, and where each direction is in the pattern. The two start far apart. */
static int fd;
static size_t given, taken;

static inline void begin(int connection)
{
	fd = connection;
	given = is_server ? 7777777 : 0, taken = is_server ? 0 : 7777777;
}

static inline int small_endpoint(void)
{
	int new = tune(endpoint(EITHER), RDMAFD_OPT_SWITCH_AFTER, THRESHOLD);
	set_on_socket(new, SOL_SOCKET, SO_SNDBUF, BUFFER), set_on_socket(new, SOL_SOCKET, SO_RCVBUF, BUFFER);
	return new;
}

static inline int serve(int listener) { return serve_by(small_endpoint(), listener); }
static inline void dial_anew(void) { begin(connected(small_endpoint(), address)); }

/* Returns the next @length bytes to send, which then count as sent. */
static inline char *next_bytes(size_t length)
{
	static char bytes[BULK];
	for (size_t i = 0; i < length; i++)
		bytes[i] = pattern(given++);
	return bytes;
}

static inline void check_peeked(const char *bytes, size_t length)
{
	for (size_t i = 0; i < length; i++)
		if (bytes[i] != pattern(taken + i))
			dprintf(2, "# the byte at %zu is wrong\n", taken + i), _exit(1);
}

static inline void check_taken(const char *bytes, size_t length) { check_peeked(bytes, length), taken += length; }

static char inbox[BULK];

/* Sends in one call. */
static inline void give(long length) { IS(FRONT(send)(fd, next_bytes(length), length, 0), == length); }

static inline long take_some(long most, int flags)
{
	long count = FRONT(recv)(fd, inbox, most, flags);
	if (count > 0)
		check_taken(inbox, count);
	return count;
}

static inline void take(long length)
{
	for (long count; length; length -= count)
		IS(count = take_some(length, 0), > 0);
}

static inline void take_the_end(void) { IS(take_some(1, 0), == 0); }

static inline struct rdmafd_counters counters(void) { return status_of(fd).counters; }
static inline bool has_link(void) { return status_of(fd).state == RDMAFD_STATE_CONNECTED; }
static inline bool is_on_tcp(void) { return status_of(fd).state == RDMAFD_STATE_TCP; }

static inline int unread(void)
{
	int count;
	CHECK(!ioctl(fd, FIONREAD, &count));
	return count;
}

static inline void describe(void)
{
	struct rdmafd_status status = status_of(fd);
	dprintf(2, "# the %s has state %u and failure %u (%u)\n", is_server ? "server" : "client", status.state,
		status.failure, status.failure_code);
	show_counts(status.counters);
}

#define UNTIL(holds)                                                      \
	for (long start = now(); !(holds); usleep(5000))                  \
		if (now() - start > 2000L * WAIT_MS)                      \
			describe(), ({ CHECK(holds); })

/* Tells the other end whether @holds here, and returns whether it does at both. */
static inline bool both_agree(bool holds)
{
	bool there;
	CHECK(write(to_other, &holds, 1) == 1 && read(from_other, &there, 1) == 1);
	return holds && there;
}

/* One exchange. Returns whether RDMA has carried all of it, as both ends see it. */
static inline bool exchange_is_over_rdma(void)
{
	struct rdmafd_counters old = counters();
	meet(), give(PIECE), take(PIECE), meet();
	struct rdmafd_counters new = counters();
	return both_agree(new.sent_bytes - old.sent_bytes >= PIECE && new.tcp_bytes == old.tcp_bytes);
}

/* Both ends call this. It ends once TCP has carried bytes both ways, and RDMA does now. */
static inline void talk_until_on_rdma(void)
{
	UNTIL(exchange_is_over_rdma() || (usleep(20000), false));
	IS(counters().tcp_bytes, > 0);
}

/* The module's totals from before the connection had a link. */
static struct rdmafd_counters totals_on_tcp;

/* One end may have its link well before the other, which a blocked peer cannot say. */
static inline bool both_have_had_a_link(void) { return counted_since(totals_on_tcp).connections >= 2; }

/* Both ends call this, on a new connection. */
static inline void talk_on_tcp(void)
{
	give(100), take(100), meet();
	CHECK(is_on_tcp() && counters().tcp_bytes == 100 && counters().sent_bytes == 0);
	totals_on_tcp = module_totals();
	meet();
}

/* Defines a case whose two ends start with @prelude, and then run the bodies that follow. */
#define MOVE(name, prelude)                                                                            \
	static void name##_at_server(void), name##_at_client(void);                                    \
	SERVER(name) { begin(accepted(serve(listener))), talk_on_tcp(), prelude, name##_at_server(); } \
	CLIENT(name) { await(), dial_anew(), talk_on_tcp(), prelude, name##_at_client(); }
#define AT_SERVER(name) static void name##_at_server(void)
#define AT_CLIENT(name) static void name##_at_client(void)
/* In place of those two, where the ends do the same. */
#define AT_BOTH(name)                            \
	AT_CLIENT(name) { name##_at_server(); } \
	AT_SERVER(name)

static inline pthread_t start(void *(*body)(void *))
{
	pthread_t thread;
	CHECK(!pthread_create(&thread, NULL, body, NULL));
	return thread;
}

static inline void join(pthread_t thread) { CHECK(!pthread_join(thread, NULL)); }
