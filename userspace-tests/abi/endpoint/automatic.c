// SPDX-License-Identifier: MIT OR Apache-2.0
/* Sockets that the module upgrades unasked: those of a marked process, and on an enabled host. */
#include <liburing.h>
#include <netinet/tcp.h>
#include <sys/resource.h>

#include "support/harness.h"
#include "sockets.h"

#define DRAIN "/sys/module/rdmafd/parameters/drain"
/* From linux/tcp.h, which clashes with the C library's header. */
#define TCP_IS_MPTCP 43
#define ENOUGH_TO_SWITCH (4 * MIB)

static void bear(uint64_t mark)
{
	TRY(setrlimit(RLIMIT_LOCKS, &(struct rlimit){ mark, RLIM_INFINITY }));
}

static int read_mark(int template, uint64_t *mark)
{
	return getsockopt(template, RDMAFD_SOL, RDMAFD_SO_MARK, mark, &(socklen_t){ sizeof(*mark) });
}

/* Marks the process with the settings of a new socket of this kind, which switches at once. */
static uint64_t mark_as(enum transport transport)
{
	int template = switch_after(TRY(ep_create(transport, AF_INET, 0)), 0);
	uint64_t mark;

	TRY(read_mark(template, &mark));
	bear(mark);
	close(template);
	return mark;
}

static int plain(int family)
{
	return TRY(ep_create(TCP, family, 0));
}

static int plain_on_peer(int family)
{
	return ep_create_on_peer(TCP, family, 0);
}

static int multipath(int family)
{
	return TRY(socket(family, SOCK_STREAM, IPPROTO_MPTCP));
}

static int multipath_on_peer(void)
{
	int home = visit_peer(), fd = multipath(AF_INET);

	come_back(home);
	return fd;
}

static struct sockaddr_in socket_address(struct rdmafd_address address)
{
	struct sockaddr_in name = { .sin_family = AF_INET, .sin_port = address.port };

	memcpy(&name.sin_addr, address.bytes, sizeof(name.sin_addr));
	return name;
}

static struct pair join(int listener, int client)
{
	TRY(ep_connect(client, ep_local(listener)));
	return pair_accept(listener, client);
}

/* Moves bytes until RDMA has carried some. */
static void require_switch(struct pair *pair)
{
	AWAIT((transfer(&pair->far, &pair->near, ENOUGH_TO_SWITCH),
	       ep_status(pair->near.fd).counters.received_bytes > 0));
}

static int module_users(void)
{
	return atoi(read_text("/sys/module/rdmafd/refcnt"));
}

/* With @net_cookie 0 it enables nothing. */
static void enable(uint64_t net_cookie)
{
	struct rdmafd_scope scope = { .kind = RDMAFD_SCOPE_NETWORK, .enabled = 1, .net_cookie = net_cookie };

	TRY(CALL(device(), SET_POLICY, policy,
		 .scopes = { user_pointer(&scope), !!net_cookie, sizeof(scope) },
		 .user_memory_mb = RDMAFD_UNSET, .max_closing = RDMAFD_UNSET,
		 .warm_links = RDMAFD_UNSET));
}

static void enable_here(void)
{
	uint64_t cookie;
	int fd = plain(AF_INET);

	TRY(getsockopt(fd, SOL_SOCKET, SO_NETNS_COOKIE, &cookie, &(socklen_t){ sizeof(cookie) }));
	close(fd);
	enable(cookie);
}

FIXTURE(automatic) {};
FIXTURE_SETUP(automatic) {}
FIXTURE_TEARDOWN_PARENT(automatic)
{
	write_text(DRAIN, "0");
	enable(0);
}

TEST_F(automatic, a_process_without_a_mark_is_left_alone)
{
	int server = plain(AF_INET);

	serve(server, local_address(AF_INET));
	ASSERT_FALSE(is_endpoint(server));
	ASSERT_FALSE(is_endpoint(join(server, plain_on_peer(AF_INET)).far.fd));
}

TEST_F(automatic, the_default_mark_switches_a_busy_connection)
{
	int server = plain(AF_INET), client = plain_on_peer(AF_INET);
	struct pair pair;

	bear(RDMAFD_MARK_DEFAULT);
	become(ALICE);
	serve(server, local_address(AF_INET));
	pair = join(server, client);
	converse(&pair);
	require_switch(&pair);
}

TEST_F(automatic, connect_waits_for_the_link)
{
	mark_as(EITHER_SOCKET);
	for (int family = AF_INET; family <= AF_INET6; family += AF_INET6 - AF_INET) {
		int server = plain(family);

		require_rdma(server, plain_on_peer(family), serve(server, local_address(family)));
	}
}

TEST_F(automatic, a_mapped_address_gets_rdma)
{
	int server = plain(AF_INET);

	mark_as(RDMA_SOCKET);
	require_rdma(server, plain_on_peer(AF_INET6), mapped(serve(server, local_address(AF_INET))));
}

TEST_F(automatic, a_nonblocking_connect_ends_with_the_link)
{
	int server = plain(AF_INET), client = plain_on_peer(AF_INET);
	struct pair pair;

	mark_as(RDMA_SOCKET);
	set_nonblocking(client, true);
	ASSERT_ERRNO(EINPROGRESS, ep_connect(client, serve(server, local_address(AF_INET))));
	await_event(client, POLLOUT);
	ASSERT_EQ(RDMAFD_STATE_CONNECTED, ep_status(client).state);
	set_nonblocking(client, false);
	pair = pair_accept(server, client);
	converse(&pair);
	require_paths(&pair.near, 0, 0);
}

TEST_F(automatic, a_client_has_its_peer_while_its_server_makes_it_wait)
{
	int server = listener_open(RDMA_SOCKET, AF_INET), client = plain_on_peer(AF_INET);
	struct rdmafd_address peer;
	struct pair pair;

	bear(RDMAFD_MARK_DEFAULT);
	TRY(ep_connect(client, ep_local(server)));
	TRY(ep_peer(client, &peer));
	pair = pair_accept(server, client);
	converse(&pair);
	require_paths(&pair.near, 0, 0);
}

TEST_F(automatic, loopback_is_left_alone)
{
	int server = plain(AF_INET), client = plain(AF_INET);

	bear(RDMAFD_MARK_DEFAULT);
	TRY(ep_connect(client, serve(server, parse_address("127.0.0.1"))));
	ASSERT_FALSE(is_endpoint(server) || is_endpoint(client));
}

TEST_F(automatic, required_rdma_refuses_what_only_tcp_can_carry)
{
	int server = listener_open(TCP, AF_INET), looped = plain(AF_INET), fd = plain(AF_INET);
	struct rdmafd_address loopback = serve(looped, parse_address("127.0.0.1"));

	mark_as(RDMA_SOCKET);
	ASSERT_ERRNO(ECONNREFUSED, ep_connect(plain_on_peer(AF_INET), ep_local(server)));
	ASSERT_ERRNO(EADDRNOTAVAIL, ep_connect(fd, loopback));
	ASSERT_EQ(RDMAFD_FAILURE_LOOPBACK, ep_status(fd).failure);
	ASSERT_ERRNO(EHOSTUNREACH, ep_connect(multipath_on_peer(), ep_local(server)));
	ASSERT_EQ(0, events_within(server, POLLIN, GLANCE) | events_within(looped, POLLIN, 0));

	fd = plain(AF_INET);
	TRY(ep_bind(fd, with_port(loopback, 0)));
	ASSERT_ERRNO(EADDRNOTAVAIL, ep_listen(fd, 1));
}

TEST_F(automatic, required_rdma_keeps_fast_open_bytes_off_tcp)
{
	int server = plain(AF_INET), client = plain_on_peer(AF_INET);
	struct sockaddr_in name;
	struct pair pair;
	char bytes[100];

	mark_as(RDMA_SOCKET);
	name = socket_address(serve(server, local_address(AF_INET)));
	/* The SYN would have the bytes even without a cookie. */
	TRY(set_number(client, IPPROTO_TCP, TCP_FASTOPEN_NO_COOKIE, 1));
	pattern_fill(bytes, 0, sizeof(bytes));
	ASSERT_EQ(sizeof(bytes), sendto(client, bytes, sizeof(bytes), MSG_FASTOPEN, &name, sizeof(name)));
	pair = pair_accept(server, client);
	get(&pair.near, sizeof(bytes));
	require_paths(&pair.near, 0, 0);
}

TEST_F(automatic, a_connect_that_fails_early_leaves_nothing_behind)
{
	struct rdmafd_address address = ep_local(listener_open(TCP, AF_INET));
	int first = plain(AF_INET), second = plain(AF_INET), users = module_users();

	TRY(set_number(first, SOL_SOCKET, SO_REUSEADDR, 1));
	TRY(set_number(second, SOL_SOCKET, SO_REUSEADDR, 1));
	TRY(ep_bind(first, local_address(AF_INET)) ?: ep_bind(second, ep_local(first)));
	TRY(ep_connect(first, address));
	bear(RDMAFD_MARK_DEFAULT);
	ASSERT_ERRNO(EADDRNOTAVAIL, ep_connect(second, address));
	ASSERT_FALSE(is_endpoint(second));
	ASSERT_LE(module_users(), users);
}

static int complete(struct io_uring *ring)
{
	struct io_uring_cqe *completion;
	int result;

	REQUIRE_EQ(1, io_uring_submit(ring));
	REQUIRE_EQ(0, io_uring_wait_cqe(ring, &completion));
	result = completion->res;
	io_uring_cqe_seen(ring, completion);
	return result;
}

TEST_F(automatic, io_uring_listens_and_connects)
{
	int server = plain(AF_INET), client = plain_on_peer(AF_INET);
	struct sockaddr_in name;
	struct io_uring ring;
	struct pair pair;

	mark_as(RDMA_SOCKET);
	ASSERT_EQ(0, io_uring_queue_init(4, &ring, 0));
	TRY(ep_bind(server, local_address(AF_INET)));
	io_uring_prep_listen(io_uring_get_sqe(&ring), server, 8);
	ASSERT_EQ(0, complete(&ring));

	name = socket_address(ep_local(server));
	io_uring_prep_connect(io_uring_get_sqe(&ring), client, (void *)&name, sizeof(name));
	ASSERT_EQ(0, complete(&ring));
	pair = pair_accept(server, client);
	converse(&pair);
	require_paths(&pair.near, 0, 0);
}

static void require_multipath(int listener, struct rdmafd_address address)
{
	int client = multipath_on_peer(), is_multipath;
	struct pair pair;

	TRY(ep_connect(client, address));
	pair = pair_accept(listener, client);
	converse(&pair);
	TRY(getsockopt(pair.near.fd, IPPROTO_TCP, TCP_IS_MPTCP, &is_multipath, &(socklen_t){ sizeof(int) }));
	REQUIRE(is_multipath);
	end_close(&pair.near);
	end_close(&pair.far);
}

TEST_F(automatic, a_multipath_listener_serves_each_kind_of_client)
{
	int server = multipath(AF_INET6);
	struct rdmafd_address address;
	struct pair pair;

	mark_as(EITHER_SOCKET);
	address = with_port(local_address(AF_INET), serve(server, parse_address("::")).port);
	require_served(server, address);
	require_served(server, with_port(local_address(AF_INET6), address.port));
	require_multipath(server, address);

	bear(RLIM_INFINITY);
	pair.far.fd = plain_on_peer(AF_INET);
	TRY(ep_connect(pair.far.fd, address));
	pair = pair_accept(server, pair.far.fd);
	converse(&pair);
	ASSERT_FALSE(is_endpoint(pair.near.fd));
}

/* Returns the errno with which a socket connects to @address after it has listened. */
static int connect_after_listening(struct rdmafd_address address)
{
	int fd = multipath(AF_INET);

	serve(fd, local_address(AF_INET));
	TRY(shutdown(fd, SHUT_RD));
	return errno_of(ep_connect(fd, address));
}

TEST_F(automatic, a_multipath_listener_can_be_used_again_after_shutdown)
{
	int server = multipath(AF_INET), other = multipath(AF_INET);
	struct rdmafd_address address = serve(other, local_address(AF_INET));
	int unmarked = connect_after_listening(address);

	bear(RDMAFD_MARK_DEFAULT);
	ASSERT_EQ(unmarked, connect_after_listening(address));
	serve(server, with_port(address, htons(7411)));
	TRY(shutdown(server, SHUT_RD));
	TRY(ep_listen(server, 8));
	require_served(server, ep_local(server));
}

TEST_F(automatic, equal_settings_have_one_mark)
{
	uint64_t mark = mark_as(EITHER_SOCKET);

	ASSERT_EQ(RDMAFD_MARK_TAG, mark >> 48);
	ASSERT_EQ(mark, mark_as(EITHER_SOCKET));
	ASSERT_NE(mark, mark_as(RDMA_SOCKET));
}

TEST_F(automatic, marks_are_limited_only_while_they_are_in_use)
{
	int templates[257];
	uint64_t mark;

	become(BOB);
	for (size_t i = 0; i < ARRAY_SIZE(templates); i++) {
		templates[i] = switch_after(upgraded(AF_INET), i);
		ASSERT_ERRNO(i < 256 ? 0 : ENOBUFS, read_mark(templates[i], &mark));
	}
	close(templates[0]);
	TRY(read_mark(templates[256], &mark));
}

TEST_F(automatic, an_unknown_mark_gets_tcp)
{
	int server = plain(AF_INET);

	bear(RDMAFD_MARK_DEFAULT + 12345);
	serve(server, local_address(AF_INET));
	ASSERT_FALSE(is_endpoint(server));
}

TEST_F(automatic, a_program_cannot_upgrade_its_way_out_of_its_mark)
{
	int server = listener_open(TCP, AF_INET), client = plain_on_peer(AF_INET), home;

	mark_as(RDMA_SOCKET);
	home = visit_peer();
	TRY(upgrade(client));
	come_back(home);
	ASSERT_ERRNO(ECONNREFUSED, ep_connect(client, ep_local(server)));
}

TEST_F(automatic, a_mark_that_requires_rdma_keeps_the_module)
{
	pid_t child;

	AWAIT(module_users() == 0);
	CHILD(child) {
		mark_as(RDMA_SOCKET);
		raise(SIGSTOP);
	}
	await_stopped(child);
	write_text(DRAIN, "1");
	sleep_us(1500000);
	ASSERT_EQ(1, module_users());
	kill_child(child);
	AWAIT(module_users() == 0);
}

/* Accepts one client, which must send one byte over RDMA. */
static pid_t start_server(int listener)
{
	struct end end = {};
	pid_t child;

	CHILD(child) {
		end.fd = TRY(ep_accept(listener, 0, NULL));
		get(&end, 1);
		require_paths(&end, 0, 0);
	}
	await_asleep(child);
	return child;
}

TEST_F(automatic, enabling_reaches_a_server_that_sleeps_in_accept)
{
	int listeners[] = { plain(AF_INET), multipath(AF_INET) };

	for (size_t i = 0; i < ARRAY_SIZE(listeners); i++) {
		struct rdmafd_address address = serve(listeners[i], local_address(AF_INET));
		pid_t server = start_server(listeners[i]);
		long sleeps = count_sleeps(server);
		struct end client = { .fd = ep_create_on_peer(RDMA, AF_INET, 0) };

		enable_here();
		AWAIT(count_sleeps(server) > sleeps);
		TRY(ep_connect(client.fd, address));
		put(&client, 1);
		reap(server);

		enable(0);
		AWAIT(knock(address) == ECONNREFUSED);
	}
}

TEST_F(automatic, disabling_sends_a_connection_back_to_tcp)
{
	int server = plain(AF_INET);
	struct pair pair;

	enable_here();
	serve(server, local_address(AF_INET));
	pair = join(server, upgraded_on_peer(AF_INET));
	require_switch(&pair);
	enable(0);
	AWAIT(!is_endpoint(pair.near.fd) && !is_endpoint(server));
	converse(&pair);
}

TEST_F(automatic, an_enabled_host_lets_go_of_a_connection_to_a_plain_server)
{
	int server = plain_on_peer(AF_INET), client = plain(AF_INET), home = visit_peer();
	struct pair pair;

	serve(server, peer_address(AF_INET));
	come_back(home);
	enable_here();
	pair = join(server, client);
	AWAIT(!is_endpoint(client));
	converse(&pair);
}

TEST_F(automatic, a_program_may_still_choose_another_upper_layer_protocol)
{
	int server = plain(AF_INET), client = plain_on_peer(AF_INET);
	struct pair pair;

	bear(RDMAFD_MARK_DEFAULT);
	serve(server, local_address(AF_INET));
	TRY(upgrade(server));
	pair = join(server, client);
	/* TCP's answer for a protocol that does not exist, where an upgraded socket says EEXIST. */
	ASSERT_ERRNO(ENOENT, setsockopt(client, IPPROTO_TCP, TCP_ULP, "absent", 6));
	converse(&pair);
}

TEST_F(automatic, a_client_in_the_backlog_lets_go_of_a_draining_module)
{
	int server = plain(AF_INET), client = plain_on_peer(AF_INET);
	struct pair pair;

	bear(RDMAFD_MARK_DEFAULT);
	TRY(ep_connect(client, serve(server, local_address(AF_INET))));
	await_event(server, POLLIN);
	write_text(DRAIN, "1");
	AWAIT(!is_endpoint(server));
	pair = pair_accept(server, client);
	AWAIT(module_users() == 0);
	converse(&pair);
}

/* A file keeps its listener upgraded, and the worker lets go of the client at some point of accept. */
TEST_F(automatic, a_drain_during_accept_leaves_nothing_of_the_client)
{
	int server = TRY(ep_create(EITHER, AF_INET, 0));
	struct rdmafd_address address = serve(server, local_address(AF_INET));

	for (unsigned int round = 0; round < rounds(300); round++) {
		int client = TRY(ep_create_on_peer(EITHER_SOCKET, AF_INET, 0)), accepted;
		int listener = ep_socket(server);
		struct stat identity;

		TRY(ep_connect(client, address));
		await_event(server, POLLIN);
		write_text(DRAIN, "1");
		for (uint64_t calls = random_below(40); calls > 0; calls--)
			getppid();
		accepted = TRY(accept(listener, NULL, NULL));
		TRY(fstat(accepted, &identity));
		/* If the worker came too early, this saves waiting for its next look. */
		write_text(DRAIN, "1");
		AWAIT(!is_endpoint(accepted));
		AWAIT(listed(identity.st_ino).id == 0);
		close(accepted);
		close(client);
		close(listener);
		write_text(DRAIN, "0");
	}
}

/* Returns a new socket that allows TCP, after one of the calls that a drain may overtake. */
static int start_socket(struct rdmafd_address server)
{
	int fd = plain(AF_INET);

	if (upgrade(fd))
		return fd;
	if (!random_below(3)) {
		uint64_t only = RDMAFD_TRANSPORT_RDMA;

		if (!setsockopt(fd, RDMAFD_SOL, RDMAFD_OPT_TRANSPORTS, &only, sizeof(only)) &&
		    !is_endpoint(fd))
			FAIL("a plain socket has promised RDMA");
		close(fd);
		return plain(AF_INET);
	}
	TRY(random_below(2) ? listen(fd, 1) : ep_connect(fd, server));
	return fd;
}

TEST_F(automatic, a_drain_may_overtake_any_call_on_a_new_socket)
{
	int server = plain_on_peer(AF_INET), home = visit_peer(), fds[128];
	struct rdmafd_address address = serve(server, peer_address(AF_INET));

	come_back(home);
	TRY(listen(server, ARRAY_SIZE(fds)));
	set_nonblocking(server, true);
	for (unsigned int round = 0; round < rounds(60); round++) {
		int64_t delay = random_below(10000);
		int count = 0, accepted;
		pid_t child;

		CHILD(child) {
			sleep_us(delay);
			write_text(DRAIN, "1");
		}
		while (count < (int)ARRAY_SIZE(fds) && *read_text(DRAIN) == 'N')
			fds[count++] = start_socket(address);
		reap(child);
		while (count--) {
			AWAIT(!is_endpoint(fds[count]));
			close(fds[count]);
		}
		while ((accepted = accept(server, NULL, NULL)) >= 0)
			close(accepted);
		write_text(DRAIN, "0");
	}
}

TEST_F(automatic, calls_that_sleep_let_go_of_a_draining_module)
{
	int listeners[] = { plain(AF_INET), multipath(AF_INET) }, stranger = listener_open(TCP, AF_INET);
	struct pair pairs[2];
	pid_t sleepers[4];

	bear(RDMAFD_MARK_DEFAULT);
	for (int i = 0; i < 2; i++)
		serve(listeners[i], local_address(AF_INET));
	pairs[0] = join(listeners[0], plain_on_peer(AF_INET));
	require_switch(&pairs[0]);
	pairs[1] = join(stranger, plain_on_peer(AF_INET));
	TRY(setsockopt(pairs[1].far.fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ 3600, 0 },
		       sizeof(struct timeval)));
	for (int i = 0; i < 2; i++) {
		CHILD(sleepers[i])
			get(&pairs[i].far, 1);
		CHILD(sleepers[2 + i])
			TRY(ep_accept(listeners[i], 0, NULL));
	}
	for (int i = 0; i < 4; i++)
		await_asleep(sleepers[i]);

	write_text(DRAIN, "1");
	AWAIT(module_users() == 0);
	for (int i = 0; i < 2; i++) {
		put(&pairs[i].near, 1);
		TRY(ep_connect(plain_on_peer(AF_INET), ep_local(listeners[i])));
	}
	for (int i = 0; i < 4; i++)
		reap(sleepers[i]);

	write_text(DRAIN, "0");
	for (int i = 0; i < 2; i++)
		require_served(listeners[i], ep_local(listeners[i]));
}
