// SPDX-License-Identifier: MIT OR Apache-2.0
/* The places where a socket layer most easily differs from TCP. Each passes on Linux TCP, run as root. */
#include "helpers.h"

/* ---- Closing ---- */

/* With a linger time, close waits that long for unsent data. */
SERVER(linger_waits_for_unsent_data) { answer(listener), await(); }
CLIENT(linger_waits_for_unsent_data)
{
	int fd = dial();
	CHECK(!setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 1 }, sizeof(struct linger)));
	long start = (stuff(fd), abandon_bytes(), now());
	close(fd);
	IS(now() - start, > 900000);
	tell();
}

/* ---- A number closed by a raw system call names the next file, and never the old connection ---- */

static void write_dots(int fd)
{
	for (int i = 0; i < 300; i++)
		put(fd, "........");
}

static void read_only_dots(int fd)
{
	for (ssize_t n; (n = read(fd, big, sizeof big)) > 0;)
		CHECK(!memchr(big, 'X', n));
	close(fd);
}

static void use_a_file(void)
{
	int fd = memfd_create("next", 0);
	put(fd, "X");
	IS(lseek(fd, 0, SEEK_END), == 1);
	close(fd);
}

static void use_a_pipe(void)
{
	int p[2];
	CHECK(pipe(p) == 0);
	put(p[1], "X");
	IS(read(p[0], big, 1) == 1 ? big[0] : -1, == 'X');
	close(p[0]), close(p[1]);
}

static int next_listener;
static void use_accept(void) { int fd = answer(next_listener); put(fd, "X"), close(fd); }
static void use_socket(void) { int fd = dial(); put(fd, "X"), close(fd); }

static void (*use_next)(void);
static void *use_once_free(void *fd)
{
	while (fcntl((long)fd, F_GETFD) >= 0)
		;
	return use_next(), NULL;
}

static int raw_close(int fd) { return syscall(SYS_close, fd); }
static void close_beside_a_thread(long fd, int (*closer)(int), void (*use)(void))
{
	pthread_t t;
	use_next = use, pthread_create(&t, NULL, use_once_free, (void *)fd);
	write_dots(fd), closer(fd), pthread_join(t, NULL);
}

static int answer_with_unread_data(int listener)
{
	int fd = answer(listener);
	for (int i = 0; i < 20; i++)
		get(fd, ".");
	return fd;
}
static void dial_and_send_dots(void) { int fd = dial(); put(fd, "........................"), read_only_dots(fd); }

#define ROUNDS for (int round = 0; alarm(CASE_SECONDS), round < 150; round++)

/* One thread: the number goes to a file or a pipe, and so do the bytes. */
SERVER(raw_close_then_reuse)
{
	for (int i = 0; i < 20; i++) {
		int fd = answer_with_unread_data(listener);
		write_dots(fd), raw_close(fd), i & 1 ? use_a_file() : use_a_pipe();
	}
}
CLIENT(raw_close_then_reuse) { for (int i = 0; i < 20; i++) dial_and_send_dots(); }

/* Another thread's new file gets that thread's bytes. */
SERVER(raw_close_while_a_thread_opens) { ROUNDS close_beside_a_thread(answer(listener), raw_close, use_a_file); }
CLIENT(raw_close_while_a_thread_opens) { ROUNDS read_only_dots(dial()); }

/* Another thread's new pipe gives the pipe's bytes. */
SERVER(raw_close_while_a_thread_pipes) { ROUNDS close_beside_a_thread(answer_with_unread_data(listener), raw_close, use_a_pipe); }
CLIENT(raw_close_while_a_thread_pipes) { ROUNDS dial_and_send_dots(); }

/* Another thread's new socket gets that thread's bytes. */
SERVER(raw_close_while_a_thread_connects)
{
	ROUNDS {
		int fd = (read_only_dots(answer(listener)), answer(listener));
		get(fd, "X"), close(fd), tell();
	}
}
CLIENT(raw_close_while_a_thread_connects) { ROUNDS close_beside_a_thread(dial(), raw_close, use_socket), await(); }

/* Another thread's accepted connection gets that thread's bytes. */
SERVER(raw_close_while_a_thread_accepts)
{
	next_listener = listener;
	ROUNDS close_beside_a_thread(answer(listener), raw_close, use_accept);
}
CLIENT(raw_close_while_a_thread_accepts)
{
	ROUNDS {
		int first = dial(), second = dial();
		read_only_dots(first), get(second, "X"), close(second);
	}
}

/* ---- Waiting ---- */

/* An edge is reported once: a writable connection stays quiet after a small write. */
SERVER(no_second_writable_edge) { int fd = answer(listener); while (read(fd, big, 100) > 0); }
CLIENT(no_second_writable_edge)
{
	int fd = dial(), epoll = watch(fd, EPOLLOUT | EPOLLET), edges = 0;
	IS(next_events(epoll, WAIT_MS), == EPOLLOUT);
	for (int i = 0; i < 40; i++)
		put_pattern(fd, 0, 1000), edges += !!next_events(epoll, 30);
	IS(edges, == 0);
}

/* Whatever ends a connect has woken everyone before the call returns. */
enum { QUIET_CONNECTS = 400 };
SERVER(no_late_edge_after_connect)
{
	for (int i = 0; i < QUIET_CONNECTS; i++)
		read_only_dots(answer(listener));
}
CLIENT(no_late_edge_after_connect)
{
	/* This priority lets it overtake the kernel's workers. */
	CHECK(!sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ .sched_priority = 1 }));
	for (int i = 0; i < QUIET_CONNECTS; i++) {
		int fd = dial(), epoll = watch(fd, EPOLLOUT | EPOLLET);
		IS(next_events(epoll, WAIT_MS), == EPOLLOUT);
		IS(next_events(epoll, 5), == 0);
		close(epoll), close(fd);
	}
}

/* O_ASYNC raises SIGIO when data comes. */
SERVER(async_raises_sigio)
{
	int fd = answer(listener);
	sigset_t io;
	sigemptyset(&io), sigaddset(&io, SIGIO), sigprocmask(SIG_BLOCK, &io, NULL);
	CHECK(!fcntl(fd, F_SETOWN, getpid()) && !fcntl(fd, F_SETFL, O_ASYNC));
	tell();
	IS(sigtimedwait(&io, NULL, &(struct timespec){ .tv_sec = 3 }), == SIGIO);
	tell();
}
CLIENT(async_raises_sigio) { int fd = dial(); await(), put(fd, "x"), await(); }

/* ---- Listening and connecting ---- */

static int shared_listener(in_addr_t host)
{
	struct sockaddr_in name = { .sin_family = AF_INET, .sin_port = address.sin_port, .sin_addr = { host } };
	int fd = tcp(0);
	set(fd, SOL_SOCKET, SO_REUSEPORT, 1);
	CHECK(!bind(fd, (void *)&name, sizeof name) && !listen(fd, 16));
	return fd;
}

static void exact_one_gets_the_client(int exact, int wildcard)
{
	tell(), await(), usleep(300000);
	IS(ready(wildcard, POLLIN, 0), == 0);
	IS(ready(exact, POLLIN, 0), == POLLIN);
	tell();
}

/* A listener on the exact address beats an older wildcard on its port. */
SERVER(exact_listener_beats_an_older_wildcard)
{
	int wildcard = (close(listener), shared_listener(INADDR_ANY));
	exact_one_gets_the_client(shared_listener(address.sin_addr.s_addr), wildcard);
}
CLIENT(exact_listener_beats_an_older_wildcard) { await(), dial(), tell(), await(); }

/* A listener on the exact address beats a newer wildcard on its port. */
SERVER(exact_listener_beats_a_newer_wildcard)
{
	int exact = (close(listener), shared_listener(address.sin_addr.s_addr));
	exact_one_gets_the_client(exact, shared_listener(INADDR_ANY));
}
CLIENT(exact_listener_beats_a_newer_wildcard) { await(), dial(), tell(), await(); }

/* A low port that root has bound can be listened on after root is given up. */
SERVER(listen_on_a_low_port_after_setuid)
{
	int fd = tcp(0);
	address.sin_port = htons(700), set(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	CHECK(!bind(fd, (void *)&address, sizeof address) && !setuid(65534) && !listen(fd, 5));
	tell(), pong(answer(fd)), await();
}
CLIENT(listen_on_a_low_port_after_setuid) { address.sin_port = htons(700), await(), ping_without_fallback(dial()), tell(); }

/* A client's address and port are its own while it is connected. */
SERVER(a_client_holds_its_port) { answer(listener), await(); }
CLIENT(a_client_holds_its_port)
{
	struct sockaddr_in own = name_of(dial());
	IS(bind(tcp(0), (void *)&own, sizeof own), == -1);
	tell();
}

static void is_kept_out(void)
{
	int fd = (await(), tcp(SOCK_NONBLOCK));
	FAILS(call(fd), EINPROGRESS);
	IS(ready(fd, POLLOUT, 2000), == 0);
	tell();
}

/* A listener whose filter drops every packet gets no clients. RDMA would bypass it, so one that requires RDMA refuses it. */
SERVER(socket_filter_keeps_clients_out)
{
	struct sock_fprog drop = { 1, &(struct sock_filter)BPF_STMT(BPF_RET | BPF_K, 0) };
	int error = setsockopt(listener, SOL_SOCKET, SO_ATTACH_FILTER, &drop, sizeof drop) ? errno : 0;
	IS(error, == (way == REQUIRED ? EOPNOTSUPP : 0));
	tell(), await();
}
CLIENT(socket_filter_keeps_clients_out) { way == REQUIRED ? (await(), tell()) : is_kept_out(); }
NEVER_CONNECTS(socket_filter_keeps_clients_out)

/* With TCP_DEFER_ACCEPT a client is not offered until it has sent something, unless it requires RDMA. */
SERVER(deferred_accept_waits_for_data)
{
	set(listener, IPPROTO_TCP, TCP_DEFER_ACCEPT, 10), tell(), await();
	IS(ready(listener, POLLIN, 500), == (way == REQUIRED ? POLLIN : 0));
	tell(), pong(answer(listener)), await();
}
CLIENT(deferred_accept_waits_for_data) { int fd = (await(), dial()); tell(), await(), ping(fd), tell(); }
GOES_BACK(deferred_accept_waits_for_data)

/* ---- Buffers ---- */

static void write_then_read(int fd, int length)
{
	limit(fd, SO_SNDTIMEO, 4000);
	IS(write(fd, big, length), == length);
	fill(fd, big, length), tell(), await();
}

static int buffered(int fd, int send, int receive)
{
	set(fd, SOL_SOCKET, SO_SNDBUF, send), set(fd, SOL_SOCKET, SO_RCVBUF, receive);
	return fd;
}
static int dial_from(int fd) { await(); CHECK(!call(fd)); return fd; }

/* A large receive buffer makes up for a small send buffer. */
SERVER(both_write_into_the_receive_buffer) { buffered(listener, 16384, 200000), tell(), write_then_read(answer(listener), 150000); }
CLIENT(both_write_into_the_receive_buffer) { write_then_read(dial_from(buffered(tcp(0), 16384, 200000)), 150000); }

/* As much as SO_RCVBUF allows arrives before the first read. */
SERVER(receive_buffer_fills_unread)
{
	int fd = (buffered(listener, 200000, 200000), tell(), answer(listener)), count = 0;
	for (int i = 0; i < 40 && count < 100000; i++)
		usleep(100000), ioctl(fd, FIONREAD, &count);
	IS(count, == 100000);
	tell();
}
CLIENT(receive_buffer_fills_unread) { put_pattern(dial_from(tcp(0)), 0, 100000), await(); }

/* A peek can wait for a whole 50 KB message. */
SERVER(peek_waits_for_50k)
{
	int fd = answer(listener);
	limit(fd, SO_RCVTIMEO, 4000);
	IS(recv(fd, big, 50000, MSG_PEEK | MSG_WAITALL), == 50000);
	tell();
}
CLIENT(peek_waits_for_50k) { put_pattern(dial(), 0, 50000), await(); }

/* With SO_PEEK_OFF, each peek goes on from the last. */
SERVER(peek_offset_advances)
{
	int fd = answer(listener);
	set(fd, SOL_SOCKET, SO_PEEK_OFF, 0);
	CHECK(recv(fd, big, 2, MSG_PEEK) == 2 && recv(fd, big, 2, MSG_PEEK) == 2);
	IS(big[0], == 'c');
	tell();
}
CLIENT(peek_offset_advances) { put(dial(), "abcd"), await(); }

/* A receive of no bytes that may not wait gives EAGAIN without data, and 0 with it. */
SERVER(empty_receive_tells_whether_data_waits)
{
	int fd = answer(listener);
	IS(recv(fd, big, 0, MSG_DONTWAIT), == -1 && errno == EAGAIN);
	IS(recvmsg(fd, &(struct msghdr){ 0 }, MSG_DONTWAIT | MSG_TRUNC | MSG_PEEK), == -1 && errno == EAGAIN);
	tell(), ready(fd, POLLIN, WAIT_MS);
	IS(recv(fd, big, 0, MSG_DONTWAIT), == 0);
	get(fd, "x"), tell();
}
CLIENT(empty_receive_tells_whether_data_waits) { int fd = dial(); await(), put(fd, "x"), await(); }

/* ---- Options and the less common calls ---- */

/* An accepted connection has its listener's congestion control and mark. */
SERVER(accept_inherits_rarer_options)
{
	CHECK(!setsockopt(listener, IPPROTO_TCP, TCP_CONGESTION, "reno", 4));
	set(listener, SOL_SOCKET, SO_MARK, 7), tell();
	int fd = answer(listener);
	CHECK(!getsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, big, &(socklen_t){ 16 }));
	IS(option(fd, SOL_SOCKET, SO_MARK), == 7);
	CHECK(!strcmp(big, "reno"));
	tell();
}
CLIENT(accept_inherits_rarer_options) { await(), dial(), await(); }

/* A connection knows its path's MTU. */
SERVER(path_mtu_is_known) { answer(listener), await(); }
CLIENT(path_mtu_is_known) { IS(option(dial(), IPPROTO_IP, IP_MTU), >= 576); tell(); }

/* bindresvport gives a socket a low port. */
SERVER(bindresvport_binds) { pong(answer(listener)), await(); }
CLIENT(bindresvport_binds)
{
	int fd = tcp(0);
	CHECK(!bindresvport(fd, NULL));
	CHECK(ntohs(name_of(fd).sin_port) < 1024 && !call(fd));
	ping(fd), tell();
}
