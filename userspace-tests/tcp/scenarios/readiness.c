// SPDX-License-Identifier: MIT OR Apache-2.0
/* epoll, poll and select. */
#include "echo.h"

#include <sys/eventfd.h>

static void watch(int set, int operation, int fd, unsigned events)
{
	CHECK(epoll_ctl(set, operation, fd, &(struct epoll_event){ events, { .fd = fd } }) == 0);
}

static int set_of(int fd, unsigned events)
{
	int set = epoll_create1(0);
	watch(set, EPOLL_CTL_ADD, fd, events);
	return set;
}

static unsigned next_event(int set, int ms)
{
	struct epoll_event e = {};
	CHECK(epoll_wait(set, &e, 1, ms) >= 0);
	return e.events;
}

ECHOED(registered_before_connect)
{
	int early = tcp_socket(SOCK_NONBLOCK), set = set_of(early, EPOLLIN | EPOLLOUT | EPOLLET);
	CHECK(next_event(set, 0) == (EPOLLOUT | EPOLLHUP));
	FAILS(connect_to(early, address.sin_port), EINPROGRESS);
	CHECK(next_event(set, WAIT_MS) == EPOLLOUT && !option(early, SOL_SOCKET, SO_ERROR));
	CHECK(connect_to(early, address.sin_port) == 0);
	FAILS(connect_to(early, address.sin_port), EISCONN);
	put(early, "x");
	for (unsigned events = 0; !(events & EPOLLIN);)
		CHECK(events = next_event(set, WAIT_MS));
	get(early, "x");
}

SERVER(registered_before_listen)
{
	int fd = tcp_socket(SOCK_NONBLOCK), set = set_of(fd, EPOLLIN | EPOLLET);
	CHECK(listen(fd, 8) == 0 && next_event(set, 0) == 0);
	for (int i = 0; i < 2; i++) {
		tell_port(fd);
		CHECK(next_event(set, WAIT_MS) == EPOLLIN);
		answer(fd);
		FAILS(accept(fd, NULL, NULL), EAGAIN);
	}
}
CLIENT(registered_before_listen)
{
	for (int i = 0; i < 2; i++)
		CHECK(connect_to(tcp_socket(0), await_port()) == 0);
}

SERVER(a_write_waits_for_connect) { get(answer(listener), "eager"); }
CLIENT(a_write_waits_for_connect)
{
	int fd = tcp_socket(SOCK_NONBLOCK);
	FAILS(connect_to(fd, address.sin_port), EINPROGRESS);
	FAILS(read(fd, &(char){ 0 }, 1), EAGAIN);
	CHECK(fcntl(fd, F_SETFL, 0) == 0);
	put(fd, "eager");
}

SERVER(a_refusal_is_an_event) { answer(listener), await(), close(listener), tell(); }
CLIENT(a_refusal_is_an_event)
{
	int fd = tcp_socket(SOCK_NONBLOCK);
	dial(), tell(), await();
	FAILS(connect_to(fd, address.sin_port), EINPROGRESS);
	CHECK(next_event(set_of(fd, EPOLLOUT), WAIT_MS) == (EPOLLOUT | EPOLLERR | EPOLLHUP));
	CHECK(option(fd, SOL_SOCKET, SO_ERROR) == ECONNREFUSED && !option(fd, SOL_SOCKET, SO_ERROR));
}

ECHOED(nested_sets)
{
	int inner = set_of(fd, EPOLLIN), outer = set_of(inner, EPOLLIN);
	CHECK(next_event(outer, 0) == 0);
	put(fd, "x");
	CHECK(next_event(outer, WAIT_MS) == EPOLLIN && ready(outer, POLLIN, 0) == POLLIN);
	get(fd, "x");
	CHECK(next_event(outer, 0) == 0);
}

ECHOED(one_descriptor_in_two_sets)
{
	int edge = set_of(fd, EPOLLIN | EPOLLET), level = set_of(fd, EPOLLIN);
	put(fd, "xy");
	CHECK(next_event(edge, WAIT_MS) == EPOLLIN && next_event(level, WAIT_MS) == EPOLLIN);
	get(fd, "x");
	CHECK(next_event(level, 0) == EPOLLIN);
	get(fd, "y");
	CHECK(next_event(edge, 0) == 0 && next_event(level, 0) == 0);
}

ECHOED(one_shot)
{
	int set = set_of(fd, EPOLLIN | EPOLLONESHOT);
	put(fd, "x");
	CHECK(next_event(set, WAIT_MS) == EPOLLIN);
	put(fd, "y"), await_bytes(fd, 2);
	CHECK(next_event(set, 0) == 0);
	watch(set, EPOLL_CTL_MOD, fd, EPOLLIN | EPOLLONESHOT);
	CHECK(next_event(set, 0) == EPOLLIN);
}

SERVER(a_write_keeps_the_read_wakeup) { int fd = answer_warm(listener); await(), put(fd, "x"), drain(fd); }
CLIENT(a_write_keeps_the_read_wakeup)
{
	int fd = dial_warm(), set = set_of(fd, EPOLLIN | EPOLLET);
	tell(), await_bytes(fd, 1), put_pattern(fd, 0, 100000);
	CHECK(next_event(set, WAIT_MS) == EPOLLIN);
	get(fd, "x");
}

ECHOED(edges_carry_a_stream_both_ways)
{
	static char out[BULK], in[BULK];
	int set = set_of(fd, EPOLLIN | EPOLLOUT | EPOLLET);
	size_t sent = 0, got = 0;
	for (size_t i = 0; i < BULK; i++)
		out[i] = pattern(i);
	unblock(fd), set_option(fd, SOL_SOCKET, SO_SNDBUF, 16384);
	while (got < BULK) {
		unsigned events = next_event(set, WAIT_MS);
		ssize_t n;
		CHECK(events);
		while (events & EPOLLOUT && sent < BULK && (n = write(fd, out + sent, BULK - sent)) > 0)
			sent += n;
		while (events & EPOLLIN && (n = read(fd, in + got, BULK - got)) > 0)
			got += n;
	}
	CHECK(!memcmp(in, out, BULK));
}

/* nginx does this: a short write means that the buffer is full, so it waits for an edge. */
SERVER(a_short_write_is_followed_by_an_edge) { drain(answer_warm(listener)); }
CLIENT(a_short_write_is_followed_by_an_edge)
{
	static char out[BULK];
	int fd = dial_warm(), set = set_of(fd, EPOLLOUT | EPOLLET);
	unblock(fd), set_option(fd, SOL_SOCKET, SO_SNDBUF, 16384);
	for (ssize_t left = BULK, n; left; left -= n > 0 ? n : 0) {
		CHECK(next_event(set, WAIT_MS) == EPOLLOUT);
		n = write(fd, out, left);
	}
}

/* Polls so often that, where links break, some poll meets each step of the way back to TCP. */
enum { POLLED_CONNECTIONS = 20 };
SERVER(a_poll_finds_room_or_is_followed_by_an_edge)
{
	for (int i = 0; i < POLLED_CONNECTIONS; i++)
		drain(answer_warm(listener));
}
CLIENT(a_poll_finds_room_or_is_followed_by_an_edge)
{
	for (int i = 0; i < POLLED_CONNECTIONS; i++) {
		int fd = dial_warm(), set = set_of(fd, 0);
		for (int polls = 0; polls < 1000; polls++) {
			if (polls % 20 == 0)
				put(fd, "x");
			watch(set, EPOLL_CTL_MOD, fd, EPOLLOUT | EPOLLET);
			CHECK(next_event(set, WAIT_MS) == EPOLLOUT);
		}
		close(set), close(fd);
	}
}

ECHOED(mixed_descriptors)
{
	struct epoll_event e[4];
	int p[2], counter = eventfd(1, 0), set = set_of(fd, EPOLLIN);
	CHECK(pipe(p) == 0);
	watch(set, EPOLL_CTL_ADD, p[0], EPOLLIN), watch(set, EPOLL_CTL_ADD, counter, EPOLLIN);
	CHECK(epoll_wait(set, e, 4, 0) == 1 && e[0].data.fd == counter);
	put(p[1], "x"), put(fd, "x"), await_bytes(fd, 1);
	CHECK(epoll_wait(set, e, 4, 0) == 3);
}

ECHOED(a_registration_follows_the_file)
{
	int set = set_of(fd, EPOLLIN), copy = dup(fd);
	close(fd), put(copy, "x");
	CHECK(next_event(set, WAIT_MS) == EPOLLIN);
	close(copy);
	CHECK(next_event(set, 0) == 0);
}

SERVER(each_stage_of_closing) { int fd = answer_warm(listener); await(), shutdown(fd, SHUT_WR), await(); }
CLIENT(each_stage_of_closing)
{
	int fd = dial_warm(), all = POLLIN | POLLOUT | POLLPRI | POLLRDHUP;
	CHECK(ready(fd, all, 0) == POLLOUT);
	tell();
	CHECK(ready(fd, POLLRDHUP, WAIT_MS) && ready(fd, all, 0) == (POLLIN | POLLOUT | POLLRDHUP));
	CHECK(shutdown(fd, SHUT_WR) == 0 && ready(fd, all, 0) == (POLLIN | POLLOUT | POLLRDHUP | POLLHUP));
	tell();
}

ECHOED(a_pending_signal_ends_a_wait)
{
	sigset_t blocked, none;
	struct epoll_event e;
	fd_set readable;
	sigemptyset(&none), sigemptyset(&blocked), sigaddset(&blocked, SIGUSR1);
	sigprocmask(SIG_BLOCK, &blocked, NULL), handle(SIGUSR1, do_nothing, SA_RESTART);
	raise(SIGUSR1);
	FAILS(ppoll(&(struct pollfd){ fd, POLLIN, 0 }, 1, NULL, &none), EINTR);
	raise(SIGUSR1);
	FAILS(epoll_pwait(set_of(fd, EPOLLIN), &e, 1, -1, &none), EINTR);
	raise(SIGUSR1);
	FD_ZERO(&readable);
	FD_SET(fd, &readable);
	FAILS(pselect(fd + 1, &readable, NULL, NULL, NULL, &none), EINTR);
}

SERVER(workers_wait_exclusively)
{
	pid_t workers[3];
	for (int i = 0; i < 3; i++)
		if (!(workers[i] = fork())) {
			CHECK(next_event(set_of(listener, EPOLLIN | EPOLLEXCLUSIVE), 2 * WAIT_MS) == EPOLLIN);
			put(answer(listener), "served"), _exit(0);
		}
	for (int i = 0; i < 3; i++)
		reap(workers[i]);
}
CLIENT(workers_wait_exclusively)
{
	for (int i = 0; i < 3; i++)
		get(dial(), "served");
}
