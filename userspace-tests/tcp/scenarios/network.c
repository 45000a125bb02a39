// SPDX-License-Identifier: MIT OR Apache-2.0
/* Firewalls, NAT, routes, sandboxes and other faults that people have reported of socket layers.
 * Each passes on Linux TCP. Run as root in the lab's guest, with ip, tc, ss and nft. */
#define CASE_SECONDS (60 * SLOWDOWN)
#include "changes.h"

#include <linux/errqueue.h>
#include <linux/tls.h>

/* ---- Helpers ---- */

#define CUT "tc qdisc add dev $LOCAL_NETDEV root netem loss 100%"
#define MEND "tc qdisc del dev $LOCAL_NETDEV root"

static unsigned info(int fd, int offset)
{
	unsigned words[64] = { 0 };
	CHECK(!getsockopt(fd, IPPROTO_TCP, TCP_INFO, words, &(socklen_t){ sizeof words }));
	return words[offset / 4];
}
enum { SEND_MSS = 16, LAST_ACK = 56, LEAST_RTT = 148 };

/* Whether TCP has a connection whose first byte RDMA should have carried. */
static int fell_back(int fd)
{
	return rdma && (!(status_of(fd).transports & RDMAFD_TRANSPORT_RDMA) || status_of(fd).counters.tcp_bytes);
}
#define not_on_tcp(fd) ({ IS(fell_back(fd), == 0); })

static int call_at(int fd, struct sockaddr_in to) { return connect(fd, (void *)&to, sizeof to); }

static int bound(struct sockaddr_in name, int sharing)
{
	int fd = tcp(0);
	set(fd, SOL_SOCKET, sharing, 1);
	CHECK(!bind(fd, (void *)&name, sizeof name));
	return fd;
}
static int listening(struct sockaddr_in name, int sharing) { int fd = bound(name, sharing); CHECK(!listen(fd, 32)); return fd; }

static int count(int fd, int request) { int n; CHECK(!ioctl(fd, request, &n)); return n; }
static void until_unread(int fd, int n) { for (int i = 0; i < 100 && count(fd, FIONREAD) < n; i++) usleep(100000); }
static int error_of(long result) { return result < 0 ? errno : 0; }
static long ms_since(long start) { return (now() - start) / 1000; }
static pthread_t thread(void *(*body)(void *), long argument) { pthread_t t; pthread_create(&t, NULL, body, (void *)argument); return t; }

static long join(pthread_t t)
{
	void *result;
	struct timespec end = { .tv_sec = time(NULL) + 8 };
	IS(pthread_timedjoin_np(t, &result, &end), == 0);
	return (long)result;
}

/* One whole connection, which the server closes first. It leaves a warm link. */
static void serve_one(int listener) { int fd = answer(listener); pong(fd), close(fd); }
static void finish(int fd) { ping(fd), get_eof(fd), close(fd), usleep(300000); }
#define SERVES_ONE(name) SERVER(name) { serve_one(listener), await(); }
#define HOLDS_ONE(name) SERVER(name) { pong(answer(listener)), await(); }

/* ---- Firewalls and sandboxes ---- */

/* A port that the server's firewall closes stays closed, even to a client that has just been served. */
SERVER(firewall_keeps_a_client_out)
{
	serve_one(listener), await();
	FILTER("input", "tcp dport $PORT drop");
	tell(), await();
	IS(ready(listener, POLLIN, 0), == 0);
	tell();
}
CLIENT(firewall_keeps_a_client_out)
{
	int fd = (finish(dial()), tell(), await(), tcp(SOCK_NONBLOCK));
	IS((call(fd), ready(fd, POLLOUT, 3000)), == 0);
	tell(), await();
}

/* A process that Landlock forbids to connect cannot. */
SERVES_ONE(landlock_forbids_connect)
CLIENT(landlock_forbids_connect)
{
	enum { CREATE_RULESET = 444, RESTRICT_SELF = 446, CONNECT_TCP = 2 };
	int fd = (finish(dial()), tcp(0)), rules = syscall(CREATE_RULESET, (__u64[]){ 0, CONNECT_TCP }, 16, 0);
	CHECK(rules >= 0 && !syscall(RESTRICT_SELF, rules, 0));
	IS(error_of(call(fd)), == EACCES);
	tell();
}

/* ---- NAT ---- */

static int original_port(int fd)
{
	struct sockaddr_in name;
	CHECK(!getsockopt(fd, IPPROTO_IP, 80 /* SO_ORIGINAL_DST */, &name, &(socklen_t){ sizeof name }));
	return ntohs(name.sin_port);
}

/* A client whose namespace redirects it to a sidecar reaches the sidecar, and not the server. */
SERVES_ONE(outbound_redirect_reaches_the_sidecar)
CLIENT(outbound_redirect_reaches_the_sidecar)
{
	finish(dial());
	NAT("output", "tcp dport $PORT redirect to :$OTHER");
	int sidecar = listening(at("127.0.0.1", other_port()), SO_REUSEADDR);
	dial();
	IS(ready(sidecar, POLLIN, 2000), == POLLIN);
	IS(original_port(answer(sidecar)), == port());
	tell();
}
GOES_BACK(outbound_redirect_reaches_the_sidecar)

/* ---- Routing ---- */

/* A routing rule for the socket's mark can forbid the route. */
SERVES_ONE(mark_forbids_the_route)
CLIENT(mark_forbids_the_route)
{
	finish(dial());
	change("ip rule add fwmark 8 prohibit", "ip rule del fwmark 8");
	int fd = tcp(0);
	set(fd, SOL_SOCKET, SO_MARK, 8);
	IS(error_of(call(fd)), == EACCES);
	tell();
}

/* A server that only a rule for the source address leads to is reached, and the segment size is known. */
SERVER(source_rule_chooses_the_route)
{
	ADDRESS("203.0.113.5/32", "$PEER_NETDEV");
	listener = listening(at("203.0.113.5", port()), SO_REUSEADDR);
	tell(), pong(answer(listener)), await();
}
CLIENT(source_rule_chooses_the_route)
{
	ADDRESS("192.0.2.12/24", "$LOCAL_NETDEV");
	change("ip route add default via 192.0.2.2 table 9 && ip rule add from 192.0.2.12 table 9", "ip rule del table 9; ip route flush table 9");
	int fd = (await(), bound(at("192.0.2.12", 0), SO_REUSEADDR));
	CHECK(!call_at(fd, at("203.0.113.5", port())));
	ping(fd), not_on_tcp(fd);
	IS(info(fd, SEND_MSS), > 1000);
	IS(option(fd, IPPROTO_IP, IP_MTU), == 4200);
	tell();
}

static int on_device(const char *name, int flags)
{
	int fd = tcp(flags);
	CHECK(!setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, name, strlen(name)));
	return fd;
}

/* A client that is bound to the right device connects, and loses nothing by that. */
SERVER(right_device_keeps_the_transport) { serve_one(listener), pong(answer(listener)), await(); }
CLIENT(right_device_keeps_the_transport)
{
	int fd = (finish(dial()), on_device(getenv("LOCAL_NETDEV"), 0));
	CHECK(!call(fd));
	ping(fd), not_on_tcp(fd), tell();
}

/* ---- IPv6 ---- */

static int tcp6(void) { return socket(AF_INET6, SOCK_STREAM, 0); }

static struct sockaddr_in6 at6(const char *host, int port, const char *device)
{
	struct sockaddr_in6 name = { .sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_scope_id = device ? if_nametoindex(getenv(device)) : 0 };
	CHECK(inet_pton(AF_INET6, host, &name.sin6_addr) == 1);
	return name;
}
static int call6(int fd, struct sockaddr_in6 to) { return connect(fd, (void *)&to, sizeof to); }
static int bind6(int fd, struct sockaddr_in6 name) { CHECK(!bind(fd, (void *)&name, sizeof name)); return fd; }

static void has_names(int fd, const char *own, const char *peer, const char *device)
{
	struct sockaddr_in6 names[2], wanted[2] = { at6(own, 0, device), at6(peer, 0, device) };
	CHECK(!getsockname(fd, (void *)names, &(socklen_t){ 28 }) && !getpeername(fd, (void *)(names + 1), &(socklen_t){ 28 }));
	for (int i = 0; i < 2; i++) {
		IS(memcmp(&names[i].sin6_addr, &wanted[i].sin6_addr, 16), == 0);
		IS(names[i].sin6_scope_id, == (long)wanted[i].sin6_scope_id);
	}
}

static int link_local_listener(const char *host, const char *device)
{
	change("ip address add fe80::2/64 dev $PEER_NETDEV nodad", "ip address del fe80::2/64 dev $PEER_NETDEV");
	int listener = bind6(tcp6(), at6(host, other_port(), device));
	CHECK(!listen(listener, 5));
	return tell(), listener;
}

static void take_link_local(void)
{
	change("ip address add fe80::1/126 dev $LOCAL_NETDEV nodad", "ip address del fe80::1/126 dev $LOCAL_NETDEV");
	await(), sleep(1);
}

static void call_link_local(int fd)
{
	CHECK(!call6(fd, at6("fe80::2", other_port(), "LOCAL_NETDEV")));
	has_names(fd, "fe80::1", "fe80::2", "LOCAL_NETDEV"), not_on_tcp(fd), finish(fd);
}

/* Link-local names carry their interface at both ends, on a new link and on a warm one. */
SERVER(link_local_names_have_a_scope)
{
	listener = link_local_listener("::", NULL);
	for (int i = 0; i < 2; i++) {
		int fd = answer(listener);
		pong(fd), has_names(fd, "fe80::2", "fe80::1", "PEER_NETDEV"), close(fd);
	}
	await();
}
CLIENT(link_local_names_have_a_scope) { take_link_local(), call_link_local(tcp6()), call_link_local(tcp6()), tell(); }

/* A listener on one IPv6 address is for IPv6 only without asking, and so is what it accepts. */
SERVER(v6only_reads_back_after_accept)
{
	CHECK(!listen(listener = bind6(tcp6(), at6("2001:db8::2", port(), NULL)), 5));
	IS(option(listener, IPPROTO_IPV6, IPV6_V6ONLY), == 1);
	int fd = (tell(), answer(listener));
	IS(option(fd, SOL_SOCKET, SO_DOMAIN), == AF_INET6);
	IS(option(fd, IPPROTO_IPV6, IPV6_V6ONLY), == 1);
	tell();
}
CLIENT(v6only_reads_back_after_accept) { await(); CHECK(!call6(tcp6(), at6("2001:db8::2", port(), NULL))); await(); }

/* ---- Listeners and ports ---- */

/* A listener holds no more clients than its backlog says. */
SERVER(backlog_is_one_limit) { CHECK(!listen(listener, 4)); tell(), await(); }
CLIENT(backlog_is_one_limit)
{
	int connected = 0, fd;
	for (await(); connected < 20 && (call(fd = tcp(SOCK_NONBLOCK)), ready(fd, POLLOUT, 2500) == POLLOUT);)
		connected++;
	IS(connected, == 5);
	tell();
}

/* A peer-to-peer node dials from the port that it listens on. */
SERVER(dial_from_the_listening_port)
{
	int fd = (serve_one(listener), answer(listener));
	IS(ntohs(peer_of(fd).sin_port), == other_port());
	pong(fd), await();
}
CLIENT(dial_from_the_listening_port)
{
	struct sockaddr_in own = at("0.0.0.0", other_port());
	int fd = (finish(dial()), sleep(7), listening(own, SO_REUSEPORT), bound(own, SO_REUSEPORT));
	CHECK(!call(fd));
	ping(fd), not_on_tcp(fd), tell();
}

/* ---- Ending a connection from outside the call that waits on it ---- */

static int disconnect(int fd) { return connect(fd, &(struct sockaddr){ .sa_family = AF_UNSPEC }, sizeof(struct sockaddr)); }
static void *read_one(void *fd) { char c; return (void *)(long)error_of(recv((long)fd, &c, 1, 0)); }

/* connect with AF_UNSPEC, as .NET's Dispose calls it, fails a blocked read and resets the peer. */
SERVER(disconnect_wakes_a_reader)
{
	int fd = answer(listener);
	pong(fd), limit(fd, SO_RCVTIMEO, 15000);
	IS(error_of(read(fd, big, 1)), == ECONNRESET);
	await();
}
CLIENT(disconnect_wakes_a_reader)
{
	int fd = dial();
	pthread_t t = (ping(fd), thread(read_one, fd));
	usleep(500000);
	CHECK(!disconnect(fd));
	IS(join(t), == EPIPE);
	IS((long)read_one((void *)(long)fd), == ECONNRESET);
	tell();
}

/* `ss --kill` ends the connection that it lists. */
HOLDS_ONE(destroy_ends_the_connection)
CLIENT(destroy_ends_the_connection)
{
	int fd = dial();
	ping(fd), limit(fd, SO_RCVTIMEO, 3000), shell("ss -HtnK dst 192.0.2.2:$PORT | grep -q 192.0.2.2");
	IS(error_of(read(fd, big, 1)), == ECONNABORTED);
	tell();
}

/* ---- Queues and statistics ---- */

/* Just after a reply, the last acknowledgement is recent and the least round trip is a real time. */
HOLDS_ONE(tcp_info_times_are_real)
CLIENT(tcp_info_times_are_real)
{
	int fd = dial();
	ping(fd);
	IS(info(fd, LAST_ACK), < 3000);
	IS(info(fd, LEAST_RTT), < 3000000);
	tell();
}

/* ---- What takes a connection over in the kernel ---- */

static int encrypted(int fd, int direction)
{
	struct tls12_crypto_info_aes_gcm_128 keys = { .info = { TLS_1_2_VERSION, TLS_CIPHER_AES_GCM_128 } };
	tell(), await();
	IS(error_of(setsockopt(fd, IPPROTO_TCP, TCP_ULP, "tls", 3)), == 0);
	CHECK(!setsockopt(fd, SOL_TLS, direction, &keys, sizeof keys));
	return fd;
}

/* The kernel can encrypt a connection. */
SERVER(kernel_tls_carries_a_file) { get_pattern(encrypted(answer(listener), TLS_RX), 0, 30000), tell(); }
CLIENT(kernel_tls_carries_a_file) { IS(sendfile(encrypted(dial(), TLS_TX), pattern_file(30000), NULL, 30000), == 30000); await(); }
GOES_BACK(kernel_tls_carries_a_file)

/* A send without a copy is reported on the error queue. */
SERVER(zero_copy_send_is_reported) { fill(answer(listener), big, 30000), await(); }
CLIENT(zero_copy_send_is_reported)
{
	int fd = dial();
	set(fd, SOL_SOCKET, SO_ZEROCOPY, 1);
	IS(send(fd, big, 30000, MSG_ZEROCOPY), == 30000);
	IS(ready(fd, 0, WAIT_MS), == POLLERR);
	IS(recvmsg(fd, &(struct msghdr){ .msg_control = big, .msg_controllen = 256 }, MSG_ERRQUEUE), == 0);
	tell();
}

/* A checkpointer can put a connection in repair mode, and take it out again. */
HOLDS_ONE(connection_enters_repair_mode)
CLIENT(connection_enters_repair_mode) { int fd = dial(); set(fd, IPPROTO_TCP, TCP_REPAIR, 1), set(fd, IPPROTO_TCP, TCP_REPAIR, 0), ping(fd), tell(); }
GOES_BACK(connection_enters_repair_mode)

/* ---- splice ---- */

/* A splice takes what has come, whatever the low-water mark. */
SERVER(splice_ignores_the_low_water_mark)
{
	int fd = answer(listener), p[2];
	CHECK(!pipe(p));
	until_unread(fd, 4), set(fd, SOL_SOCKET, SO_RCVLOWAT, 1000), limit(fd, SO_RCVTIMEO, 4000);
	long start = now();
	IS(splice(fd, NULL, p[1], NULL, 4096, SPLICE_F_NONBLOCK), == 4);
	IS(ms_since(start), < 2000);
	tell();
}
CLIENT(splice_ignores_the_low_water_mark) { put(dial(), "some"), await(); }

/* ---- io_uring ---- */

static struct { int fd; char *rings; struct io_uring_sqe *requests; struct io_uring_params p; } ring;
#define RING(field) (*(volatile unsigned *)(ring.rings + ring.p.field))

static void submit(struct io_uring_sqe request)
{
	if (!ring.rings) {
		CHECK((ring.fd = syscall(SYS_io_uring_setup, 32, &ring.p)) >= 0);
		ring.rings = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring.fd, IORING_OFF_SQ_RING);
		ring.requests = mmap(NULL, 2048, PROT_READ | PROT_WRITE, MAP_SHARED, ring.fd, IORING_OFF_SQES);
	}
	ring.requests[0] = request, RING(sq_off.tail)++;
	CHECK(syscall(SYS_io_uring_enter, ring.fd, 1, 0, 0, NULL, 0) == 1);
}

static struct io_uring_cqe completion(void)
{
	for (long start = now(); RING(cq_off.head) == RING(cq_off.tail); poll(&(struct pollfd){ ring.fd, POLLIN, 0 }, 1, 100))
		IS(ms_since(start), < WAIT_MS);
	struct io_uring_cqe done = ((struct io_uring_cqe *)(ring.rings + ring.p.cq_off.cqes))[RING(cq_off.head) % ring.p.cq_entries];
	return RING(cq_off.head)++, done;
}
#define SUBMIT(op, ...) submit((struct io_uring_sqe){ .opcode = IORING_OP_##op, __VA_ARGS__ })
#define RUN(...) (SUBMIT(__VA_ARGS__), completion())
enum { URING_INQ, URING_OUTQ };

/* A receive that leaves bytes behind says so. */
SERVER(uring_receive_says_more_waits)
{
	int fd = answer(listener);
	until_unread(fd, 8);
	struct io_uring_cqe done = RUN(RECV, .fd = fd, .addr = (uintptr_t)big, .len = 4);
	IS(done.res, == 4);
	IS(done.flags, == IORING_CQE_F_SOCK_NONEMPTY);
	tell();
}
CLIENT(uring_receive_says_more_waits) { put(dial(), "pingpong"), await(); }

/* io_uring's own SIOCINQ counts the unread bytes. */
SERVER(uring_counts_unread_bytes)
{
	int fd = answer(listener);
	until_unread(fd, 8);
	IS(RUN(URING_CMD, .fd = fd, .cmd_op = URING_INQ).res, == 8);
	tell();
}
CLIENT(uring_counts_unread_bytes) { put(dial(), "pingpong"), await(); }

/* Its SIOCOUTQ counts what a reader that has stalled leaves with the sender. */
SERVER(uring_counts_unsent_bytes) { answer(listener), await(); }
CLIENT(uring_counts_unsent_bytes)
{
	int fd = dial(), count;
	stuff(fd);
	IS(RUN(URING_CMD, .fd = fd, .cmd_op = URING_OUTQ).res, > 0);
	CHECK(!ioctl(fd, SIOCOUTQ, &count) && count > 0);
	abandon_bytes(), tell();
}

/* ---- Making sockets ---- */

static int sockets_under_signals(int flags)
{
	int failures = 0, first = tcp(0);
	timer_t timer;
	close(first), sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = ignore, .sa_flags = flags }, NULL);
	timer_create(CLOCK_MONOTONIC, &(struct sigevent){ .sigev_signo = SIGUSR1 }, &timer);
	timer_settime(timer, 0, &(struct itimerspec){ { 0, 10000000 }, { 0, 10000000 } }, NULL);
	for (int i = 0, fd; i < 500; i++) {
		failures += (fd = tcp(0)) < 0;
		if (fd >= 0 && !close(fd))
			IS(fd, == first);
	}
	return timer_delete(timer), failures;
}

/* A signal never makes socket fail. */
SERVES_ONE(socket_is_never_interrupted)
CLIENT(socket_is_never_interrupted) { IS(sockets_under_signals(0), == 0); finish(dial()), tell(); }

/* A program can supervise its own children's system calls, as container engines and sandboxes do. */
SERVES_ONE(program_has_its_own_seccomp_listener)
CLIENT(program_has_its_own_seccomp_listener)
{
	struct sock_fprog allow = { 1, &(struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW) };
	finish(dial());
	IS(error_of(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &allow)), == 0);
	tell();
}

/* A program that is set to use Multipath TCP can. */
SERVER(multipath_client_connects) { serve_one(listener), serve_one(listener), await(); }
CLIENT(multipath_client_connects)
{
	int fd = (finish(dial()), socket(AF_INET, SOCK_STREAM, IPPROTO_MPTCP));
	IS(error_of(fd), == 0);
	CHECK(!call(fd));
	ping(fd), tell();
}
GOES_BACK(multipath_client_connects)

/* ---- Time limits and outages. These are slow ---- */

/* TCP_USER_TIMEOUT ends a connection whose peer takes nothing for that long. */
SERVER(user_timeout_ends_a_closed_window) { answer(listener), await(); }
CLIENT(user_timeout_ends_a_closed_window)
{
	int fd = dial();
	set(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, 3000), stuff(fd);
	IS(ready(fd, 0, 12000) & POLLERR, == POLLERR);
	IS(option(fd, SOL_SOCKET, SO_ERROR), == ETIMEDOUT);
	tell();
}
GOES_BACK(user_timeout_ends_a_closed_window)

/* A fault that stops only RDMA's packets does not stop a connection. */
SERVER(connection_outlives_losing_only_rdma)
{
	int fd = answer(listener);
	pong(fd), FILTER("input", "udp dport 4791 drop"), tell();
	IS(ready(fd, POLLIN, 15000), == POLLIN);
	pong(fd), await();
}
CLIENT(connection_outlives_losing_only_rdma) { int fd = dial(); ping(fd), not_on_tcp(fd), await(), ping(fd), tell(); }
GOES_BACK(connection_outlives_losing_only_rdma)

static void take_bulk(int fd) { limit(fd, SO_RCVTIMEO, 20000), get_pattern(fd, 0, 100000), put_pattern(fd, 0, 100000), await(); }
static void give_bulk(int fd)
{
	if (fell_back(fd))
		dprintf(2, "# TCP carries it\n");
	limit(fd, SO_RCVTIMEO, 20000), put_pattern(fd, 0, 100000), get_pattern(fd, 0, 100000), tell();
}
#define SMALL_MTU(device) change("ip link set " device " mtu 1500", "ip link set " device " mtu 4200"), sleep(1)

/* Bulk data passes both ways when the server's MTU is smaller than the client's. */
SERVER(server_has_the_smaller_mtu) { SMALL_MTU("$PEER_NETDEV"), tell(), take_bulk(answer(listener)); }
CLIENT(server_has_the_smaller_mtu) { await(), give_bulk(dial()); }
GOES_BACK(server_has_the_smaller_mtu)

/* SO_SNDTIMEO limits a connect that gets no answer, even with a warm link, and the connect ends well later. */
SERVER(connect_outlasts_its_time_limit) { serve_one(listener), serve_one(listener), await(); }
CLIENT(connect_outlasts_its_time_limit)
{
	int fd = tcp(0);
	change("true", MEND), finish(dial()), shell(CUT), limit(fd, SO_SNDTIMEO, 1500);
	long start = now();
	IS(error_of(call(fd)), == EINPROGRESS);
	IS(ms_since(start), < 2800);
	shell(MEND);
	IS(ready(fd, POLLOUT, 15000), == POLLOUT);
	ping(fd), tell();
}
GOES_BACK(connect_outlasts_its_time_limit)

static void *call_and_tell_why(void *fd) { return (void *)(long)error_of(call((long)fd)); }
static int shut_down(int fd) { return shutdown(fd, SHUT_RDWR); }

/* A connect that another thread cancels ends, and does not start again. */
static void cancel_connect(int (*cancel)(int), int error)
{
	int fd = tcp(0);
	pthread_t t = thread(call_and_tell_why, fd);
	for (int i = 0; i < 500 && (info(fd, 0) & 0xff) != TCP_SYN_SENT; i++)
		usleep(10000);
	usleep(200000);
	CHECK(!cancel(fd));
	IS(join(t), == error);
	IS(info(fd, 0) & 0xff, == TCP_CLOSE);
}

SERVES_ONE(another_thread_cancels_connect)
CLIENT(another_thread_cancels_connect)
{
	change("true", MEND), finish(dial()), shell(CUT);
	cancel_connect(disconnect, EPIPE), cancel_connect(shut_down, ECONNRESET);
	shell(MEND), tell();
}
