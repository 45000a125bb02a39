// SPDX-License-Identifier: MIT OR Apache-2.0
/* The interface of upgraded sockets, and what the core offers them. */
#include "upgraded.h"

#include <linux/membarrier.h>
#include <stdatomic.h>

SERVER(one_setsockopt_is_enough) { pong(answer(serve(listener))), await(); }
CLIENT(one_setsockopt_is_enough)
{
	struct stat about;
	int fd = (await(), dial_upgraded());
	ping(fd);
	struct rdmafd_status status;
	CHECK(!getsockopt(fd, RDMAFD_SOL, RDMAFD_SO_STATUS, &status, &(socklen_t){ sizeof status }));
	CHECK(!fstat(fd, &about) && status.id == about.st_ino && status.flags & RDMAFD_UPGRADED);
	CHECK(status.transports == RDMAFD_TRANSPORT_RDMA && status.counters.received_bytes == 4);
	CHECK(!getsockopt(fd, IPPROTO_TCP, TCP_ULP, big, &(socklen_t){ 16 }) && !strcmp(big, RDMAFD_ULP));
	tell();
}

/* A running listener offers RDMA at once, and wakes those who waited before. */
SERVER(a_listener_is_upgraded_under_its_waiters)
{
	struct stat about;
	int earlier = watch(listener, EPOLLIN);
	CHECK(!upgrade(listener));
	IS(status_of(listener).state, == RDMAFD_STATE_LISTENING);
	IS(status_of(listener).transports, == (RDMAFD_TRANSPORT_RDMA | RDMAFD_TRANSPORT_TCP));
	tell();
	IS(next_events(earlier, WAIT_MS), == EPOLLIN);
	int fd = answer(listener);
	CHECK(!fstat(fd, &about) && status_of(fd).id == about.st_ino);
	pong(fd), await();
}
CLIENT(a_listener_is_upgraded_under_its_waiters) { await(), ping(dial_upgraded()), tell(); }

SERVER(what_cannot_be_upgraded)
{
	int plain = tcp(0), foreign = tcp(0);
	struct sockaddr_in local = { AF_INET, 0, { htonl(INADDR_LOOPBACK) }, {} };
	serve(listener);
	FAILS(upgrade(listener), EEXIST);
	CHECK(!bind(plain, (void *)&local, sizeof local) && !listen(plain, 1));
	address = name_of(plain);
	FAILS(upgrade(dial()), EISCONN);
	FAILS(setsockopt(plain, RDMAFD_SOL, RDMAFD_OPT_LINGER, &(__u64){ 0 }, sizeof(__u64)), ENOPROTOOPT);
	CHECK(!unshare(CLONE_NEWNET));
	FAILS(upgrade(foreign), EINVAL);
}
CLIENT(what_cannot_be_upgraded) { await(); }
NEVER_CONNECTS(what_cannot_be_upgraded)

static int set_rules(int fd, struct rdmafd_rule rule) { return setsockopt(fd, RDMAFD_SOL, RDMAFD_SO_RULES, &rule, sizeof rule); }

SERVER(bad_options_of_its_own) { await(); }
CLIENT(bad_options_of_its_own)
{
	int fd = upgraded(0);
	FAILS(set_own(fd, 999, 0), ENOPROTOOPT);
	FAILS(set_own(fd, RDMAFD_OPT_TRANSPORTS, 0), EINVAL);
	FAILS(set_own(fd, RDMAFD_OPT_SWITCH_AFTER, 1ULL << 32), EINVAL);
	FAILS(set_own(fd, RDMAFD_SO_PROGRAM_TOS, 2), EINVAL);
	FAILS(setsockopt(fd, RDMAFD_SOL, RDMAFD_OPT_LINGER, big, 4), EINVAL);
	FAILS(setsockopt(fd, RDMAFD_SOL, RDMAFD_OPT_LINGER, (void *)8, 8), EFAULT);
	FAILS(getsockopt(fd, RDMAFD_SOL, RDMAFD_SO_RULES, big, &(socklen_t){ 8 }), ENOPROTOOPT);
	FAILS(setsockopt(fd, RDMAFD_SOL, RDMAFD_SO_ALLOW, big, 7), EINVAL);
	FAILS(setsockopt(fd, RDMAFD_SOL, RDMAFD_SO_ALLOW, big, 257 * sizeof(struct rdmafd_subnet)), EINVAL);
	FAILS(set_rules(fd, (struct rdmafd_rule){ .last_port = 9 }), EINVAL);
	FAILS(set_rules(fd, (struct rdmafd_rule){ .first_port = 9, .transports = 1 }), EINVAL);
	FAILS(set_rules(fd, (struct rdmafd_rule){ .subnet.prefix = 1, .transports = 1 }), EAFNOSUPPORT);
	tell();
}
NEVER_CONNECTS(bad_options_of_its_own)

/* An option that has been set by its own name no longer follows the socket's. */
SERVER(options_follow_the_socket) { await(); }
CLIENT(options_follow_the_socket)
{
	int fd = upgraded(0);
	set(fd, SOL_SOCKET, SO_SNDBUF, 32768), limit(fd, SO_RCVTIMEO, 2000), set(fd, IPPROTO_IP, IP_TOS, 16);
	IS(own_option(fd, RDMAFD_OPT_SEND_RING), == 65536);
	IS(own_option(fd, RDMAFD_OPT_RECEIVE_TIMEOUT), == 2000000);
	IS(own_option(fd, RDMAFD_OPT_TRAFFIC_CLASS), == RDMAFD_UNSET);
	CHECK(!set_own(fd, RDMAFD_OPT_SEND_RING, 16384) && !set_own(fd, RDMAFD_SO_PROGRAM_TOS, 1));
	set(fd, SOL_SOCKET, SO_SNDBUF, 65536);
	IS(own_option(fd, RDMAFD_OPT_SEND_RING), == 16384);
	IS(own_option(fd, RDMAFD_OPT_TRAFFIC_CLASS), == 16);
	tell();
}
NEVER_CONNECTS(options_follow_the_socket)

SERVER(a_listener_for_rdma_alone_refuses_tcp)
{
	CHECK(!upgrade(listener) && !set_own(listener, RDMAFD_OPT_TRANSPORTS, RDMAFD_TRANSPORT_RDMA));
	CHECK(!listen(listener, 8) && option(listener, SOL_SOCKET, SO_ACCEPTCONN));
	IS(status_of(listener).transports, == RDMAFD_TRANSPORT_RDMA);
	tell(), pong(answer(listener)), await();
}
CLIENT(a_listener_for_rdma_alone_refuses_tcp)
{
	await();
	FAILS(call(tcp(0)), ECONNREFUSED);
	ping(dial_upgraded()), tell();
}

static int dial_requiring_rdma(void)
{
	int fd = upgraded(0);
	CHECK(!set_own(fd, RDMAFD_OPT_TRANSPORTS, RDMAFD_TRANSPORT_RDMA) && !call(fd));
	return fd;
}

static void stay_on_cpu(int cpu)
{
	cpu_set_t only;
	CPU_ZERO(&only);
	CPU_SET(cpu, &only);
	CHECK(!sched_setaffinity(0, sizeof only, &only));
}

/*
 * Nothing on the socket is called between the reset and the look at its error. The client looks
 * without a pause, on a CPU of its own, so that it may come between the error and the hang-up.
 * `ss` has the reset come over TCP first, and close over the link.
 */
#define RESETS 24
SERVER(an_error_reaches_the_socket_unasked)
{
	stay_on_cpu(0), serve(listener);
	for (int i = 0; i < RESETS; i++) {
		int fd = answer(listener);
		await();
		if (i % 2 == 0)
			shell("ss -HtnK sport = $PORT >/dev/null");
		reset(fd), await();
	}
}
CLIENT(an_error_reaches_the_socket_unasked)
{
	stay_on_cpu(1), await();
	for (int i = 0; i < RESETS; i++) {
		int fd = i < RESETS / 4 ? dial_upgraded() : dial_requiring_rdma(), error;
		for (tell(); !(error = option(fd, SOL_SOCKET, SO_ERROR));)
			;
		IS(error, == ECONNRESET);
		IS(ready(fd, 0, WAIT_MS), == POLLHUP);
		IS(option(fd, SOL_SOCKET, SO_ERROR), == 0);
		get_eof(fd), close(fd), tell();
	}
}

/*
 * One thread keeps asking for SO_ERROR while another reads or writes, and only one of them is told.
 * The first rounds are on plain TCP, as the oracle.
 */
enum { CONTESTS = 96, PLAIN_CONTESTS = 16 };
static atomic_bool has_ended;
static atomic_int reports;

static void *keep_asking(void *fd)
{
	stay_on_cpu(1), tell();
	for (bool is_last = false; !is_last;) {
		is_last = has_ended;
		reports += option((long)fd, SOL_SOCKET, SO_ERROR) == ECONNRESET;
	}
	return NULL;
}

SERVER(an_error_is_reported_once)
{
	stay_on_cpu(0);
	for (int i = 0; i < CONTESTS; i++) {
		int fd = answer(i == PLAIN_CONTESTS ? serve(listener) : listener);
		await(), reset(fd);
	}
	await();
}
CLIENT(an_error_is_reported_once)
{
	stay_on_cpu(0);
	for (int i = 0; i < CONTESTS; i++) {
		if (i == PLAIN_CONTESTS)
			await();
		long fd = i < PLAIN_CONTESTS ? dial() : dial_requiring_rdma(), count;
		int flags = MSG_NOSIGNAL | (i & 2 ? MSG_DONTWAIT : 0);
		bool writes = i & 1;
		pthread_t asker;
		has_ended = false;
		reports = 0;
		CHECK(!pthread_create(&asker, NULL, keep_asking, (void *)fd));
		do
			count = writes ? send(fd, big, 4096, flags) : recv(fd, big, 1, flags);
		while (count > 0 || (count < 0 && errno == EAGAIN));
		if (count < 0 && errno == ECONNRESET)
			reports++;
		else
			CHECK(writes ? count < 0 && errno == EPIPE : count == 0);
		has_ended = true;
		CHECK(!pthread_join(asker, NULL));
		IS(reports, == 1);
		close(fd);
	}
	tell();
}

/* The reset comes over the link and then over TCP, and neither may cancel the other. */
SERVER(an_error_waits_for_accept)
{
	serve(listener);
	for (int i = 0; i < 2; i++) {
		await(), usleep(200000 * SLOWDOWN);
		int fd = answer(listener);
		FAILS(read(fd, big, 1), ECONNRESET);
		get_eof(fd), tell();
	}
}
CLIENT(an_error_waits_for_accept)
{
	await();
	for (int i = 0; i < 2; i++) {
		int fd = i ? dial_requiring_rdma() : dial_upgraded();
		reset(fd), tell(), await();
	}
}

SERVER(a_wild_pointer_is_a_fault) { int fd = answer(serve(listener)); put(fd, "kept"), get(fd, "over"), tell(); }
CLIENT(a_wild_pointer_is_a_fault)
{
	int fd = (await(), dial_upgraded());
	void *wild = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	FAILS(write(fd, wild, 4), EFAULT);
	FAILS(read(fd, wild, 4), EFAULT);
	get(fd, "kept"), put(fd, "over"), await();
}

SERVER(sendfile_lends_its_pages) { get_pattern(answer(serve(listener)), 0, 300000), tell(); }
CLIENT(sendfile_lends_its_pages)
{
	int fd = (await(), dial_upgraded());
	IS(sendfile(fd, pattern_file(300000), NULL, 300000), == 300000);
	await();
	IS(status_of(fd).counters.copied_bytes, == 0);
}

SERVER(strict_seccomp) { pong(answer(serve(listener))), await(); }
CLIENT(strict_seccomp)
{
	int fd = (await(), dial_upgraded());
	CHECK(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT));
	ping(fd), tell(), syscall(SYS_exit, 0);
}

static int file_adopting(int socket)
{
	struct rdmafd_create request = { RDMAFD_ADOPT, AF_INET, socket, 0 };
	int fd = ioctl(open(RDMAFD_DEVICE, O_RDWR), RDMAFD_IOC_CREATE, &request);
	CHECK(fd >= 0);
	return fd;
}

/* A listener or a connection serves its file and its socket alike, whichever is closed first. */
SERVER(a_file_and_its_socket_share_a_listener)
{
	int file = file_adopting(listener);
	close(listener), tell();
	IS(ready(file, POLLIN, WAIT_MS), == POLLIN);
	int socket = ioctl(file, RDMAFD_IOC_SOCKET, 0);
	pong(answer(socket));

	int fd = answer(socket), connection = file_adopting(fd);
	close(socket), close(fd), fd = ioctl(connection, RDMAFD_IOC_SOCKET, 0);
	IS(name_of(fd).sin_port, == address.sin_port);
	pong(connection), pong(fd), close(connection), pong(fd), close(fd);

	socket = ioctl(file, RDMAFD_IOC_SOCKET, 0), close(file);
	tell(), pong(answer(socket)), close(socket), tell(), await();
}
CLIENT(a_file_and_its_socket_share_a_listener)
{
	await(), ping(dial_upgraded());
	int fd = dial_upgraded();
	ping(fd), ping(fd), ping(fd), get_eof(fd);
	await(), ping(dial_upgraded()), await();
	FAILS(call(upgraded(0)), ECONNREFUSED);
	tell();
}

/* Makes @number a plain socket whose close lingers until the returned socket is closed. */
static int linger_at(int number)
{
	int near = tcp(0), far = tcp(0);
	struct sockaddr_in name = at("127.0.0.1", 0);
	CHECK(!bind(far, (void *)&name, sizeof name) && !listen(far, 1));
	name = name_of(far);
	CHECK(!connect(near, (void *)&name, sizeof name));
	stuff(near);
	CHECK(!setsockopt(near, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 1000 }, sizeof(struct linger)));
	CHECK(dup2(near, number) == number && !close(near));
	return far;
}

enum { BEFORE = 100, BETWEEN, AFTER, LAST };

static void *close_all(void *unused)
{
	CHECK(!close_range(BEFORE, LAST, 0));
	return unused;
}

/*
 * A lingering close holds up the release of the next socket, whose file has no reference left. SIGURG
 * needs that file. To wait for it would stop RCU, and with that membarrier and much of the kernel.
 */
SERVER(urgent_data_meets_a_file_that_is_closing)
{
	int fd = answer(serve(listener));
	pong(fd), await();
	IS(send(fd, "!", 1, MSG_OOB), == 1);
	CHECK(!ready(fd, POLLRDHUP, 500));
	CHECK(!syscall(SYS_membarrier, MEMBARRIER_CMD_GLOBAL, 0, 0));
	CHECK(!ready(fd, POLLRDHUP, 0));
	tell();
	CHECK(ready(fd, POLLRDHUP, WAIT_MS));
}
CLIENT(urgent_data_meets_a_file_that_is_closing)
{
	int fd = (await(), dial_requiring_rdma()), first = linger_at(BEFORE), second = linger_at(AFTER);
	pthread_t closer;
	ping_without_fallback(fd);
	CHECK(dup2(fd, BETWEEN) == BETWEEN && !close(fd));
	/* A call on one of the sockets could be left with its last reference, and linger here. */
	CHECK(dup2(STDERR_FILENO, LAST) == LAST);
	CHECK(!pthread_create(&closer, NULL, close_all, NULL));
	while (fcntl(LAST, F_GETFD) >= 0)
		usleep(1000);
	tell(), await();
	close(first), close(second), pthread_join(closer, NULL);
}

/* The close itself may find the byte, and must still return. Each round closes a little later. */
enum { RACES = 100 };
SERVER(urgent_data_races_with_a_close)
{
	serve(listener);
	for (int i = 0; i < RACES; i++) {
		int fd = answer(listener);
		pong(fd), await(), tell();
		send(fd, "!", 1, MSG_OOB | MSG_NOSIGNAL), await(), close(fd);
	}
}
CLIENT(urgent_data_races_with_a_close)
{
	await();
	for (int i = 0; i < RACES; i++) {
		int fd = dial_requiring_rdma();
		ping_without_fallback(fd), tell(), await();
		for (long end = now() + i * 5; now() < end;)
			;
		close(fd), tell();
	}
}
