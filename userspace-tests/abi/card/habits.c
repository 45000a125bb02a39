// SPDX-License-Identifier: MIT OR Apache-2.0
/* The driver works on a device with each of the habits of cards; see lab/strict/card.c. */
#include <limits.h>
#include <sched.h>
#include <sys/sendfile.h>

#include "contest.h"
#include "support/holder.h"

#define BOUNCE_POOL (512 * MIB)
#define SILENT_HOST "192.0.2.99"
#define PARAMETERS "/sys/module/rdma_rxe/parameters/"

static long counter(const char *name)
{
	return atol(read_text(PARAMETERS "%s", name));
}

/* Each test may change any habit, and the next starts with those of the run again. */
#define SAVED "/tmp/habits"

static void restore_habits(void)
{
	write_text(PARAMETERS "stall", "0");
	shell("on-peer tc qdisc delete dev $PEER_NETDEV root 2>/dev/null; "
	      "on-peer nft delete table silence 2>/dev/null; "
	      "on-peer ip address delete " SILENT_HOST "/32 dev $PEER_NETDEV 2>/dev/null; "
	      "set-habits $(tr : = <" SAVED ") && rm " SAVED);
}

FIXTURE(card) {};

FIXTURE_SETUP(card)
{
	/* A test that fails may not get as far as its teardown. */
	if (!access(SAVED, F_OK))
		restore_habits();
	shell("cd " PARAMETERS " && grep -H . $(find * -perm -200) >" SAVED);
}

FIXTURE_TEARDOWN(card)
{
	restore_habits();
}

/* Loses every packet that the peer sends, or stops doing so. */
static void mute_peer(bool muted)
{
	shell("on-peer tc qdisc replace dev $PEER_NETDEV root netem loss %d%%", muted ? 100 : 0);
}

/* Sends until the receive ring has grown to @size. */
static void grow(struct pair *pair, uint32_t size)
{
	for (int round = 0; receiving(pair->far.fd).ring_size < size; round++) {
		REQUIRE(round < 20);
		transfer(&pair->near, &pair->far, 2 * size);
	}
}

TEST_F(card, bytes_cross_bounce_buffers_on_each_path)
{
	struct pair pair = pair_open(RDMA, 0);
	struct holder holder;
	int file;

	converse(&pair);
	grow(&pair, 128 * KIB);
	file = pattern_file(pair.near.sent, 10000);
	ASSERT_EQ(10000, sendfile(pair.near.fd, file, &(off_t){ 0 }, 10000));
	pair.near.sent += 10000;
	get(&pair.far, 10000);

	holder = holder_open(&pair.near);
	holder_move(&holder, RDMAFD_SEND, 5000);
	get(&pair.far, 5000);
	put(&pair.far, 5000);
	holder_move(&holder, RDMAFD_RECEIVE, 5000);
	require_paths(&pair.near, 5000, 5000);
}

/* The sizes are on both sides of what this device takes, and some writes cross a page. */
TEST_F(card, small_writes_leave_inline)
{
	struct pair pair = pair_open(RDMA, 0);
	long inlined = counter("inline_requests"), fetched = counter("needless_fetches");

	for (int round = 0; round < 300; round++)
		transfer(&pair.near, &pair.far, 1 + round % 60);
	ASSERT_GE(counter("inline_requests") - inlined, 240);
	ASSERT_EQ(fetched, counter("needless_fetches"));
}

TEST_F(card, missed_event_leaves_the_queue_unarmed)
{
	struct pair pair = pair_open(RDMA, 0);
	long missed = counter("missed_events");

	write_text(PARAMETERS "miss_disarms", "1");
	write_text(PARAMETERS "miss_every", "3");
	for (int round = 0; round < 20; round++) {
		pthread_t writer = when_asleep(put_byte, &pair.near);

		/* poll() looks once more when its time is up, so only the clock shows a lost wakeup. */
		int64_t start = now_ms();

		await_event(pair.far.fd, POLLIN);
		ASSERT_LT(now_ms() - start, PATIENCE);
		get(&pair.far, 1);
		thread_join(writer);
	}
	ASSERT_GT(counter("missed_events"), missed);
}

TEST_F(card, unread_bytes_outlast_growth_and_the_device_mapping)
{
	struct pair pair = pair_open(RDMA, 0);
	uint32_t size = receiving(pair.far.fd).ring_size;

	/* The last bytes move from the first ring to the second, where the device has not put them. */
	for (int64_t start = now_ms();;) {
		int unread = ep_unread(pair.far.fd);

		if (receiving(pair.far.fd).ring_size > size)
			break;
		REQUIRE(now_ms() - start < PATIENCE);
		if (unread > 100)
			get(&pair.far, unread - 100);
		if (pair.near.sent - pair.far.received < 2 * size)
			put_some(&pair.near, size, MSG_DONTWAIT);
	}
	AWAIT(ep_unread(pair.far.fd) == (int)(pair.near.sent - pair.far.received));
	end_close(&pair.near);
	await_event(pair.far.fd, POLLRDHUP);
	/* This returns once every mapping has been undone. */
	shell("set-habits");
	catch_up(&pair.far, &pair.near);
}

TEST_F(card, regions_use_a_page_size_that_the_device_has)
{
	struct pair pair;

	shell("set-habits page_size_cap=0x2800 bounce=0");
	pair = pair_open(RDMA, 0);
	converse(&pair);
	grow(&pair, 128 * KIB);
}

TEST_F(card, device_with_only_larger_pages_is_refused)
{
	int listener, client;

	shell("set-habits page_size_cap=0x2000");
	listener = TRY(ep_create(RDMA, AF_INET, 0));
	ASSERT_ERRNO(EOPNOTSUPP, ep_bind(listener, local_address(AF_INET)));
	client = ep_create_on_peer(RDMA, AF_INET, 0);
	ASSERT_ERRNO(EOPNOTSUPP, ep_connect(client, ep_local(listener_open(EITHER, AF_INET))));
}

TEST_F(card, contiguous_pages_share_a_scatter_entry)
{
	long entries = LONG_MAX;

	shell("set-habits bounce=0");
	/* The first rings may get the scattered pages that earlier tests have freed. */
	for (int tries = 0; entries >= MIB / getpagesize() / 2; tries++) {
		struct pair pair = pair_open(RDMA, 0);
		long needless = counter("needless_entries");

		ASSERT_LT(tries, 16);
		grow(&pair, 512 * KIB);
		entries = counter("write_entries");
		transfer(&pair.near, &pair.far, MIB);
		entries = counter("write_entries") - entries;
		ASSERT_GT(entries, 0);
		ASSERT_EQ(needless, counter("needless_entries"));
	}
}

/* Makes the calls that must never wait for firmware, and says that it has. */
static void *call_without_blocking(void *argument)
{
	struct pair *pair = argument;

	events_now(pair->near.fd);
	events_now(pair->far.fd);
	put_some(&pair->near, 64 * KIB, MSG_DONTWAIT);
	get_some(&pair->far, 64 * KIB, MSG_DONTWAIT);
	return NULL;
}

TEST_F(card, calls_do_not_wait_for_a_ring_to_be_registered)
{
	struct pair pair = pair_open(RDMA, 0);
	uint32_t size = receiving(pair.far.fd).ring_size;
	uint64_t stalled_at = UINT64_MAX;

	converse(&pair);
	write_text(PARAMETERS "stall", "1");
	/* The stream goes on in the old ring for as long as the new one takes. */
	for (int64_t start = now_ms(); pair.far.received < stalled_at ||
				       pair.far.received - stalled_at < 4 * size;) {
		pthread_t caller = thread_start(call_without_blocking, &pair);

		if (pthread_timedjoin_np(caller, NULL,
					 &(struct timespec){ time(NULL) + PATIENCE / 1000, 0 })) {
			write_text(PARAMETERS "stall", "0");
			FAIL("a call waits for the device's firmware");
		}
		if (stalled_at == UINT64_MAX && counter("pending_commands"))
			stalled_at = pair.far.received;
		if (now_ms() - start > 2 * PATIENCE) {
			write_text(PARAMETERS "stall", "0");
			FAIL("the stream has stopped, or its ring does not grow");
		}
	}
	write_text(PARAMETERS "stall", "0");
	AWAIT((transfer(&pair.near, &pair.far, size), receiving(pair.far.fd).ring_size > size));
}

TEST_F(card, io_and_close_leave_commands_to_workers)
{
	struct pair pair = pair_open(RDMA, 0);
	long all = counter("commands"), by_processes = counter("process_commands");

	grow(&pair, 512 * KIB);
	end_close(&pair.near);
	ASSERT_EQ(0, get_rest(&pair.far));
	end_close(&pair.far);
	ASSERT_GT(counter("commands"), all);
	ASSERT_EQ(by_processes, counter("process_commands"));
}

TEST_F(card, lost_reset_is_repeated)
{
	struct pair pair = pair_open(RDMA, 0);

	converse(&pair);
	mute_peer(true);
	end_reset(&pair.far);
	/* Long enough for a teardown that waits for nothing to have finished. */
	sleep_us(10 * GLANCE * 1000);
	mute_peer(false);
	await_event(pair.near.fd, POLLHUP);
}

static int packets_held_back(void)
{
	FILE *output = popen("on-peer tc -s qdisc show dev $PEER_NETDEV | grep -o 'backlog.*'", "r");
	int count;

	REQUIRE(output && fscanf(output, "backlog %*s %dp", &count) == 1);
	pclose(output);
	return count;
}

TEST_F(card, device_is_not_blamed_for_a_request_that_was_withdrawn)
{
	int listener = listener_open(RDMA, AF_INET);
	int client = TRY(ep_create_on_peer(RDMA, AF_INET, 0));

	/* This finds the neighbour. */
	dial(listener);
	/* TCP connects. Then the request for a link and its withdrawal are both held on their way. */
	write_text(PARAMETERS "stall", "1");
	set_nonblocking(client, true);
	ASSERT_ERRNO(EINPROGRESS, ep_connect(client, ep_local(listener)));
	AWAIT(counter("pending_commands"));
	shell("dmesg >/tmp/dmesg; on-peer tc qdisc replace dev $PEER_NETDEV root netem delay %ds",
	      2 * slowdown());
	write_text(PARAMETERS "stall", "0");
	AWAIT(ep_status(client).qp_number && packets_held_back() >= 1);
	close(client);
	AWAIT(packets_held_back() >= 2);

	write_text(PARAMETERS "stall", "1");
	AWAIT(counter("pending_commands") && !packets_held_back());
	sleep_us(4 * GLANCE * 1000);
	write_text(PARAMETERS "stall", "0");
	/* The device takes its commands in order, so this connection's queue pair comes later. */
	shell("on-peer tc qdisc delete dev $PEER_NETDEV root");
	dial(listener);
	shell("! dmesg | diff /tmp/dmesg - | grep '^>.* refused a queue pair'");
}

/* At this pace a request of the client's runs out while the server is accepting it. */
TEST_F(card, request_that_is_withdrawn_during_its_reply_is_made_again)
{
	int listener = listener_open(RDMA, AF_INET);
	int client = TRY(ep_create_on_peer(RDMA, AF_INET, 0));
	struct pair pair;

	TRY(ep_set(listener, RDMAFD_OPT_CONNECT_TIMEOUT, 120000000));
	TRY(ep_set(client, RDMAFD_OPT_CONNECT_TIMEOUT, 120000000));
	write_text(PARAMETERS "command_us", "260000");
	TRY(ep_connect(client, ep_local(listener)));
	write_text(PARAMETERS "command_us", "0");
	pair = pair_accept(listener, client);
	converse(&pair);
}

static void *close_end(void *end)
{
	end_close(end);
	return NULL;
}

/* The connection manager sends 128 requests at a time, and queues the rest. */
TEST_F(card, disconnect_request_outlasts_a_queue_of_connects)
{
	struct pair pair = pair_open(RDMA, 0);
	int listener = ep_create_on_peer(RDMA, AF_INET, 0), connects[150];
	struct rdmafd_address silent = parse_address(SILENT_HOST);
	pthread_t closer;
	int64_t start;

	converse(&pair);
	/* A second address of the peer's, which answers TCP and drops requests for a link. */
	shell("on-peer ip address add " SILENT_HOST "/32 dev $PEER_NETDEV && "
	      "on-peer nft 'table silence { chain in { type filter hook input priority 0; "
	      "ip daddr " SILENT_HOST " udp dport 4791 drop; }; }'");
	AWAIT(!ep_bind(listener, silent));
	TRY(ep_listen(listener, ARRAY_SIZE(connects)));
	silent = ep_local(listener);
	for (size_t i = 0; i < ARRAY_SIZE(connects); i++) {
		connects[i] = TRY(ep_create(RDMA, AF_INET, 0));
		set_nonblocking(connects[i], true);
		ASSERT_ERRNO(EINPROGRESS, ep_connect(connects[i], silent));
	}
	for (size_t i = 0; i < ARRAY_SIZE(connects); i++)
		AWAIT(ep_status(connects[i]).qp_number);

	/* The near end answers RESET with a disconnect request, and destroys its queue pair. */
	TRY(ep_set(pair.far.fd, RDMAFD_OPT_LINGER, 0));
	TRY(ep_set(pair.far.fd, RDMAFD_OPT_CLOSE_WAIT, 60000000));
	start = now_ms();
	closer = thread_start(close_end, &pair.far);
	AWAIT(!ep_status(pair.near.fd).qp_number);
	sleep_us(4 * GLANCE * 1000);
	for (size_t i = 0; i < ARRAY_SIZE(connects); i++)
		close(connects[i]);

	/* Without that request, the far end would give up after ten seconds. */
	thread_join(closer);
	ASSERT_LT(now_ms() - start, 9000);
}

/* Registers the same memory again and again, since each mapping takes its own bounce buffers. */
TEST_F(card, one_user_leaves_bounce_buffers_for_others)
{
	struct rdmafd_buffer request = { .length = 32 * MIB };
	struct pair pair = pair_open(RDMA, 0);
	uint64_t registered = 0;

	request.address = user_pointer(shared_memory(request.length));
	while (ioctl(pair.near.fd, RDMAFD_IOC_REGISTER, &request) >= 0) {
		registered += request.length;
		request.handle = 0;
	}
	ASSERT_EQ(ENOMEM, errno);
	ASSERT_EQ(BOUNCE_POOL / 4, registered);
	pair = pair_open(RDMA, 0);
	grow(&pair, 512 * KIB);
}

/* The server still has a connection to the queue pair number that the restarted peer uses again. */
TEST_F(card, connect_survives_a_stale_connection)
{
	struct pair old, new;

	shell("set-habits reuse_qp_numbers=1");
	old = pair_open(RDMA, 0);
	converse(&old);
	mute_peer(true);
	shell("on-peer rdma link delete $PEER_DEVICE && "
	      "on-peer rdma link add $PEER_DEVICE type rxe netdev $PEER_NETDEV");
	mute_peer(false);
	new = pair_open(RDMA, 0);
	converse(&new);
	converse(&old);
	ASSERT_GT(ep_status(old.near.fd).counters.resumes, 0);
}

/* How many completion queues have been made that would interrupt @cpu. */
static long queues_of_cpu(int cpu)
{
	const char *text = read_text(PARAMETERS "queues_of_cpu");

	while (cpu--)
		text = strchr(text, ',') + 1;
	return atol(text);
}

#define PAIRS 4

/* Opens connections from CPU @caller, and returns how many of their ends interrupt that CPU. */
static long ends_that_interrupt(int caller)
{
	long before = queues_of_cpu(caller);
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(caller, &set);
	TRY(sched_setaffinity(0, sizeof(set), &set));
	for (int i = 0; i < PAIRS; i++)
		pair_open(RDMA, 0);
	return queues_of_cpu(caller) - before;
}

TEST_F(card, interrupts_follow_the_cpu_of_the_caller)
{
	shell("set-habits node=-1 vectors=4");
	/* At least the ends that connect; a server's end is made before any call accepts it. */
	ASSERT_GE(ends_that_interrupt(0), PAIRS);
	ASSERT_GE(ends_that_interrupt(1), PAIRS);
}

TEST_F(card, interrupts_of_a_card_on_the_second_node)
{
	if (access("/sys/devices/system/node/node1/cpu1", F_OK))
		SKIP(return, "this kernel has no NUMA support");
	shell("set-habits node=1 vectors=2");
	/* An end that connects interrupts its caller, and a server's end the card's node. */
	ASSERT_EQ(PAIRS, ends_that_interrupt(0));
	ASSERT_EQ(2 * PAIRS, ends_that_interrupt(1));
}

TEST_F(card, timeouts_do_not_depend_on_the_acknowledgement_delay)
{
	long timeout;

	shell("set-habits ack_delay=15");
	pair_open(RDMA, 0);
	timeout = counter("ack_timeout");
	ASSERT_GT(timeout, 0);
	shell("set-habits ack_delay=16");
	pair_open(RDMA, 0);
	ASSERT_EQ(timeout, counter("ack_timeout"));
}

TEST_F(card, a_quarter_of_the_domains_is_left_to_others)
{
	int listener = listener_open(RDMA, AF_INET);
	struct pair pairs[6];

	shell("set-habits max_pd=8");
	for (int i = 0; i < 6; i++)
		pairs[i] = pair_open(RDMA, 0);
	ASSERT_ERRNO(ENOBUFS, ep_connect(ep_create_on_peer(RDMA, AF_INET, 0), ep_local(listener)));
	for (int i = 0; i < 6; i++)
		converse(&pairs[i]);

	/* The link that this leaves warm is of no use to another address family, and makes way. */
	end_close(&pairs[0].far);
	ASSERT_EQ(0, get_rest(&pairs[0].near));
	end_close(&pairs[0].near);
	listener = listener_open(RDMA, AF_INET6);
	for (int64_t start = now_ms(); ep_connect(ep_create_on_peer(RDMA, AF_INET6, 0), ep_local(listener));)
		ASSERT_LT(now_ms() - start, 4000);
}

TEST_F(card, full_device_goes_to_the_busiest)
{
	struct rivals rivals;

	shell("set-habits max_pd=2");
	rivals = rivals_on_rdma();
	busy_one_displaces_the_quiet_one(&rivals);
}
