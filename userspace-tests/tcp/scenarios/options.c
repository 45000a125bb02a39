// SPDX-License-Identifier: MIT OR Apache-2.0
/* Socket options, ioctls, addresses and ports. */
#include "echo.h"

#include <linux/sockios.h>
#include <time.h>

static const struct {
	int level, name, value;
} settable[] = {
	{ SOL_SOCKET, SO_KEEPALIVE, 1 },    { SOL_SOCKET, SO_REUSEADDR, 1 },
	{ SOL_SOCKET, SO_OOBINLINE, 1 },    { IPPROTO_TCP, TCP_NODELAY, 1 },
	{ IPPROTO_TCP, TCP_KEEPIDLE, 77 },  { IPPROTO_TCP, TCP_KEEPINTVL, 11 },
	{ IPPROTO_TCP, TCP_KEEPCNT, 4 },    { IPPROTO_TCP, TCP_USER_TIMEOUT, 25000 },
	{ IPPROTO_IP, IP_TOS, 0x10 },	    { IPPROTO_IP, IP_TTL, 33 },
};
#define EACH_OPTION(o) for (__auto_type o = settable; o < (&settable)[1]; o++)

static void set_all(int fd) { EACH_OPTION(o) set_option(fd, o->level, o->name, o->value); }
static void check_all(int fd) { EACH_OPTION(o) CHECK(option(fd, o->level, o->name) == o->value); }

ECHOED(what_kind_of_socket)
{
	CHECK(option(fd, SOL_SOCKET, SO_DOMAIN) == AF_INET);
	CHECK(option(fd, SOL_SOCKET, SO_PROTOCOL) == IPPROTO_TCP);
	CHECK(!option(fd, SOL_SOCKET, SO_ACCEPTCONN) && !option(fd, SOL_SOCKET, SO_KEEPALIVE));
	CHECK(!option(fd, IPPROTO_TCP, TCP_NODELAY) && option(fd, SOL_SOCKET, SO_RCVLOWAT) == 1);
	CHECK(option(fd, IPPROTO_TCP, TCP_MAXSEG) > 0 && option(fd, SOL_SOCKET, SO_SNDBUF) > 0);
}

ECHOED(options_outlast_connect_and_fork)
{
	int other = tcp_socket(0);
	set_all(other), set_all(fd);
	CHECK(connect_to(other, address.sin_port) == 0);
	pid_t child = fork();
	check_all(other), check_all(fd);
	if (!child)
		_exit(0);
	reap(child), ping(other), ping(fd);
}

SERVER(accepted_sockets_inherit_options)
{
	set_all(listener), set_timeout(listener, SO_RCVTIMEO, 200), tell();
	CHECK(ready(listener, POLLIN, WAIT_MS));
	struct timeval limit;
	int fd = answer(listener);
	check_all(fd);
	CHECK(!getsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, &(socklen_t){ sizeof limit }));
	CHECK(limit.tv_usec == 200000 && !option(fd, SOL_SOCKET, SO_ACCEPTCONN));
	FAILS(read(fd, &(char){ 0 }, 1), EAGAIN);
	tell();
}
CLIENT(accepted_sockets_inherit_options) { await(), dial(), await(); }

ECHOED(bad_options)
{
	int value = 0;
	char small[2] = { 1, 1 };
	socklen_t size = 1;
	FAILS(setsockopt(fd, SOL_SOCKET, 9999, &value, 4), ENOPROTOOPT);
	FAILS(getsockopt(fd, IPPROTO_TCP, 9999, &value, &(socklen_t){ 4 }), ENOPROTOOPT);
	FAILS(setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &value, 1), EINVAL);
	FAILS(setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &value, 4), EINVAL);
	FAILS(setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ 0, 1000000 }, 16), EDOM);
	FAILS(getsockopt(fd, SOL_SOCKET, SO_ERROR, &value, &(socklen_t){ -1 }), EINVAL);
	CHECK(!getsockopt(fd, SOL_SOCKET, SO_ERROR, small, &size) && size == 1 && small[1] == 1);
}

ECHOED(buffer_sizes_are_doubled)
{
	set_option(fd, SOL_SOCKET, SO_SNDBUF, 20000), set_option(fd, SOL_SOCKET, SO_RCVBUF, 30000);
	CHECK(option(fd, SOL_SOCKET, SO_SNDBUF) == 40000 && option(fd, SOL_SOCKET, SO_RCVBUF) == 60000);
	set_option(fd, SOL_SOCKET, SO_SNDBUF, 1 << 30), set_option(fd, SOL_SOCKET, SO_RCVBUF, 0);
	warm(fd);
}

ECHOED(a_timeout_is_not_the_end_of_the_stream)
{
	char b[1];
	set_timeout(fd, SO_RCVTIMEO, 20);
	FAILS(read(fd, b, 1), EAGAIN);
	FAILS(recv(fd, b, 1, MSG_WAITALL), EAGAIN);
	set_timeout(fd, SO_RCVTIMEO, 0), ping(fd);
}

SERVER(send_timeout) { answer_warm(listener), await(); }
CLIENT(send_timeout)
{
	static char block[1 << 23];
	int fd = dial_warm();
	set_option(fd, SOL_SOCKET, SO_SNDBUF, 16384), set_timeout(fd, SO_SNDTIMEO, 50);
	ssize_t n = write(fd, block, sizeof block);
	CHECK(n > 0 && n < (ssize_t)sizeof block);
	while (write(fd, block, sizeof block) > 0)
		;
	CHECK(errno == EAGAIN);
	abandon_bytes(), tell();
}

SERVER(accept_timeout)
{
	set_timeout(listener, SO_RCVTIMEO, 20);
	FAILS(accept(listener, NULL, NULL), EAGAIN);
	set_timeout(listener, SO_RCVTIMEO, 0), tell(), answer(listener);
}
CLIENT(accept_timeout) { await(), dial(); }

ECHOED(low_water_mark)
{
	char b[16];
	set_option(fd, SOL_SOCKET, SO_RCVLOWAT, 6);
	put(fd, "abc"), await_bytes(fd, 3);
	CHECK(ready(fd, POLLIN, 0) == 0);
	put(fd, "def");
	CHECK(ready(fd, POLLIN, WAIT_MS) == POLLIN && read(fd, b, sizeof b) == 6);
	set_option(fd, SOL_SOCKET, SO_RCVLOWAT, 1), warm(fd);
}

SERVER(zero_linger_resets)
{
	int fd = answer_warm(listener);
	FAILS(read(fd, &(char){ 0 }, 1), ECONNRESET);
	fd = answer_warm(listener), get_eof(fd);
}
CLIENT(zero_linger_resets)
{
	reset(dial_warm());
	int fd = dial_warm();
	CHECK(!setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 }, 8));
	CHECK(!setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 0, 0 }, 8));
}

SERVER(the_pending_error_is_told_once) { int fd = answer_warm(listener); await(), reset(fd); }
CLIENT(the_pending_error_is_told_once)
{
	int fd = dial_warm();
	tell();
	CHECK(ready(fd, 0, WAIT_MS) == (POLLERR | POLLHUP));
	CHECK(option(fd, SOL_SOCKET, SO_ERROR) == ECONNRESET && !option(fd, SOL_SOCKET, SO_ERROR));
	FAILS(send(fd, "x", 1, MSG_NOSIGNAL), EPIPE);
	get_eof(fd);
}

ECHOED(corked_data_leaves)
{
	set_option(fd, IPPROTO_TCP, TCP_CORK, 1), put(fd, "corked");
	CHECK(option(fd, IPPROTO_TCP, TCP_CORK) == 1);
	set_option(fd, IPPROTO_TCP, TCP_CORK, 0), get(fd, "corked");
}

ECHOED(corked_data_waits_for_200_ms)
{
	struct timespec start, end;

	clock_gettime(CLOCK_MONOTONIC, &start);
	set_option(fd, IPPROTO_TCP, TCP_CORK, 1), put(fd, "corked"), get(fd, "corked");
	clock_gettime(CLOCK_MONOTONIC, &end);
	CHECK((end.tv_sec - start.tv_sec) * 1000 + (end.tv_nsec - start.tv_nsec) / 1000000 >= 180);
}

ECHOED(no_delay_sends_corked_data)
{
	int unsent;

	set_option(fd, IPPROTO_TCP, TCP_CORK, 1), put(fd, "corked");
	set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	/* Bytes that are between two transports have yet to leave on either. */
	CHECK(!ioctl(fd, SIOCOUTQNSD, &unsent) && (!unsent || at_random));
	get(fd, "corked");
}

/* The C library's structure stops short of the byte counts. */
struct long_tcp_info {
	struct tcp_info head;
	__u64 pacing_rate, max_pacing_rate, bytes_acked, bytes_received;
};

static struct long_tcp_info info_of(int fd)
{
	struct long_tcp_info info;
	socklen_t size = sizeof info;
	CHECK(getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) == 0 && size == sizeof info);
	return info;
}

SERVER(tcp_info_follows_the_connection)
{
	CHECK(ready(listener, POLLIN, WAIT_MS));
	struct tcp_info queue = info_of(listener).head;
	CHECK(queue.tcpi_state == TCP_LISTEN && queue.tcpi_unacked == 1 && queue.tcpi_sacked == 256);
	int fd = answer(listener);
	get(fd, "12345"), put(fd, "123"), await(), shutdown(fd, SHUT_WR), await();
}
CLIENT(tcp_info_follows_the_connection)
{
	CHECK(info_of(tcp_socket(0)).head.tcpi_state == TCP_CLOSE);
	int fd = dial();
	put(fd, "12345"), get(fd, "123");
	while (info_of(fd).bytes_acked < 5)
		usleep(1000);
	struct long_tcp_info info = info_of(fd);
	CHECK(info.head.tcpi_state == TCP_ESTABLISHED && info.head.tcpi_snd_mss > 0);
	CHECK(info.bytes_received == 3 && info.bytes_acked <= 6);
	tell(), get_eof(fd);
	CHECK(info_of(fd).head.tcpi_state == TCP_CLOSE_WAIT);
	tell();
}

SERVER(output_queue_fills_and_empties) { int fd = answer_warm(listener); await(), drain(fd); }
CLIENT(output_queue_fills_and_empties)
{
	int fd = dial_warm(), queued, unsent;
	long written = 0;
	/* After a stall or a move, the peer may turn out to have room for all that was queued. */
	do {
		written += stuff(fd);
		CHECK(!ioctl(fd, SIOCOUTQ, &queued) && !ioctl(fd, SIOCOUTQNSD, &unsent));
		CHECK(queued <= written);
	} while (!unsent);
	CHECK(unsent > 0 && unsent <= queued);
	for (tell(); queued; usleep(1000))
		CHECK(!ioctl(fd, SIOCOUTQ, &queued));
}

ECHOED(blocking_is_shared_and_can_change)
{
	char b[1];
	pid_t child = fork();
	if (!child)
		_exit(ioctl(fd, FIONBIO, &(int){ 1 }));
	reap(child);
	FAILS(read(fd, b, 1), EAGAIN);
	CHECK(fcntl(fd, F_SETFL, 0) == 0);
	ping(fd);
}

static int listen_on(in_port_t port, int reuse)
{
	struct sockaddr_in own = address;
	int fd = tcp_socket(0);
	own.sin_port = port;
	set_option(fd, SOL_SOCKET, reuse, 1);
	CHECK(bind(fd, (void *)&own, sizeof own) == 0 && listen(fd, 64) == 0);
	return fd;
}

SERVER(port_zero) { int fd = listen_on(0, SO_REUSEADDR); tell_port(fd), get(answer(fd), "hi"); }
CLIENT(port_zero)
{
	int fd = tcp_socket(0);
	CHECK(connect_to(fd, await_port()) == 0);
	put(fd, "hi");
}

SERVER(listen_without_bind)
{
	int fd = tcp_socket(0);
	CHECK(listen(fd, -1) == 0 && listen(fd, 0) == 0);
	tell_port(fd), get(answer(fd), "hi");
}
CLIENT(listen_without_bind) { port_zero_client(); }

SERVER(a_port_in_use)
{
	int fd = tcp_socket(0);
	set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	FAILS(bind(fd, (void *)&address, sizeof address), EADDRINUSE);
	FAILS(connect(listener, (void *)&address, sizeof address), EISCONN);
	answer(listener);
}
CLIENT(a_port_in_use) { dial(); }

SERVER(rebind_at_once_under_a_live_connection)
{
	for (int i = 0; i < 3; i++) {
		get(answer(listener), "hi"), close(listener);
		listener = listen_on(address.sin_port, SO_REUSEADDR), tell();
	}
}
CLIENT(rebind_at_once_under_a_live_connection)
{
	for (int i = 0; i < 3; i++)
		put(dial(), "hi"), await();
}

SERVER(reuseport_spreads_and_survives)
{
	int a = listen_on(0, SO_REUSEPORT), b = listen_on(port_of(a), SO_REUSEPORT);
	struct pollfd p[] = { { a, POLLIN, 0 }, { b, POLLIN, 0 } };
	for (int seen = 0; seen != 3;) {
		tell_port(a);
		CHECK(poll(p, 2, WAIT_MS) == 1);
		seen |= p[0].revents ? 1 : 2;
		close(answer(p[0].revents ? a : b));
	}
	close(a);
	for (int i = 0; i < 3; i++)
		tell_port(b), close(answer(b));
	tell_port(tcp_socket(0));
}
CLIENT(reuseport_spreads_and_survives)
{
	for (in_port_t port; (port = await_port());)
		CHECK(connect_to(tcp_socket(0), port) == 0);
}

SERVER(connect_from_a_bound_port)
{
	struct sockaddr_in from;
	CHECK(accept(listener, (void *)&from, &(socklen_t){ sizeof from }) >= 0);
	CHECK(from.sin_port == await_port());
}
CLIENT(connect_from_a_bound_port)
{
	struct sockaddr_in own = { .sin_family = AF_INET };
	int fd = tcp_socket(0);
	CHECK(bind(fd, (void *)&own, sizeof own) == 0);
	in_port_t port = port_of(fd);
	CHECK(port && connect_to(fd, address.sin_port) == 0);
	CHECK(!getsockname(fd, (void *)&own, &(socklen_t){ sizeof own }));
	CHECK(own.sin_port == port && own.sin_addr.s_addr != INADDR_ANY);
	tell_port(fd);
}

static int listen_on_every_address(int v6only)
{
	struct sockaddr_in6 any = { .sin6_family = AF_INET6 };
	int fd = socket(AF_INET6, SOCK_STREAM, IPPROTO_TCP);
	set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, v6only);
	CHECK(bind(fd, (void *)&any, sizeof any) == 0 && listen(fd, 8) == 0);
	tell_port(fd);
	return fd;
}

static void answer_six(int listener, int mapped)
{
	struct sockaddr_in6 from, own;
	socklen_t size = sizeof from;
	int fd = accept(listener, (void *)&from, &size);
	CHECK(fd >= 0 && size == sizeof from && !getsockname(fd, (void *)&own, &size));
	CHECK(from.sin6_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&from.sin6_addr) == mapped);
	CHECK(own.sin6_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&own.sin6_addr) == mapped);
	put(fd, "six");
}

/* Connects an IPv6 socket, to the server's IPv4 address if @mapped. */
static void dial_six(in_port_t port, int mapped)
{
	struct sockaddr_in6 to = { .sin6_family = AF_INET6, .sin6_port = port }, peer;
	int fd = socket(AF_INET6, SOCK_STREAM, 0);
	CHECK(inet_pton(AF_INET6, getenv("SERVER_NETNS") ? getenv("PEER_ADDR6") : "::1", &to.sin6_addr));
	if (mapped)
		to.sin6_addr = (struct in6_addr){ .s6_addr32 = { 0, 0, htonl(0xffff), address.sin_addr.s_addr } };
	CHECK(connect(fd, (void *)&to, sizeof to) == 0);
	CHECK(!getpeername(fd, (void *)&peer, &(socklen_t){ sizeof peer }) && !memcmp(&peer, &to, sizeof to));
	get(fd, "six");
}

SERVER(dual_stack_listener)
{
	int fd = listen_on_every_address(0);
	answer_six(fd, 1), answer_six(fd, 0), answer_six(fd, 1);
}
CLIENT(dual_stack_listener)
{
	in_port_t port = await_port();
	int fd = tcp_socket(0);
	CHECK(connect_to(fd, port) == 0);
	get(fd, "six"), dial_six(port, 0), dial_six(port, 1);
}

SERVER(each_family_has_its_own_listener)
{
	int six = listen_on_every_address(1), four = tcp_socket(0);
	struct sockaddr_in any = { .sin_family = AF_INET, .sin_port = port_of(six) };
	CHECK(bind(four, (void *)&any, sizeof any) == 0 && listen(four, 8) == 0);
	tell(), put(answer(four), "four"), answer_six(six, 0);
}
CLIENT(each_family_has_its_own_listener)
{
	in_port_t port = await_port();
	int fd = tcp_socket(0);
	await();
	CHECK(connect_to(fd, port) == 0);
	get(fd, "four"), dial_six(port, 0);
}
