// SPDX-License-Identifier: MIT OR Apache-2.0
/* The switch from TCP to RDMA, in the middle of whatever a program is doing. */
#include "flow.h"

/* A case that starts on TCP. Each ends by showing that RDMA carries both directions. */
#define SWITCH(name) MOVE(name, (void)0)
static void finish(void) { talk_until_on_rdma(), meet(); }

/* ---- One call that begins on TCP and ends on RDMA ---- */

/* The reader holds the writer up until the link is there. */
static void take_bulk_by(void (*taker)(long))
{
	taker(2 * THRESHOLD);
	UNTIL(has_link() && both_have_had_a_link());
	taker(BULK - 2 * THRESHOLD), tell();
	IS(counters().received_bytes, > 0);
	finish();
}

static void both_carried_the_bulk(void)
{
	await();
	IS(counters().tcp_bytes, >= THRESHOLD);
	IS(counters().sent_bytes, > 0);
	finish();
}

SWITCH(during_a_blocked_write)
AT_SERVER(during_a_blocked_write) { take_bulk_by(take); }
AT_CLIENT(during_a_blocked_write) { give(BULK), both_carried_the_bulk(); }

static void give_by_sendfile(void)
{
	int file = memfd_create("bulk", 0);
	CHECK(write(file, next_bytes(BULK), BULK) == BULK);
	IS(sendfile(fd, file, &(off_t){ 0 }, BULK), == BULK);
	both_carried_the_bulk();
}

SWITCH(during_the_clients_sendfile)
AT_SERVER(during_the_clients_sendfile) { take_bulk_by(take); }
AT_CLIENT(during_the_clients_sendfile) { give_by_sendfile(); }

SWITCH(during_the_servers_sendfile)
AT_SERVER(during_the_servers_sendfile) { give_by_sendfile(); }
AT_CLIENT(during_the_servers_sendfile) { take_bulk_by(take); }

static void take_by_splice(long length)
{
	int ends[2];
	CHECK(!pipe(ends));
	for (long count; length; length -= count) {
		IS(count = splice(fd, NULL, ends[1], NULL, length, 0), > 0);
		fill(ends[0], inbox, count), check_taken(inbox, count);
	}
}

SWITCH(during_splice)
AT_SERVER(during_splice) { take_bulk_by(take_by_splice); }
AT_CLIENT(during_splice)
{
	int ends[2];
	CHECK(!pipe(ends) && fcntl(ends[1], F_SETPIPE_SZ, BULK) == BULK && write(ends[1], next_bytes(BULK), BULK) == BULK);
	for (long left = BULK, count; left; left -= count)
		IS(count = splice(ends[0], NULL, fd, NULL, left, 0), > 0);
	both_carried_the_bulk();
}

/* ---- Readers that wait across it ---- */

static void *take_a_piece(void *unused) { return take(PIECE), unused; }

/* The read starts to wait on TCP, and its first byte comes over RDMA. */
SWITCH(during_a_blocked_read)
AT_SERVER(during_a_blocked_read)
{
	pthread_t reader = start(take_a_piece);
	usleep(100000), give(THRESHOLD), join(reader);
	IS(counters().received_bytes, == PIECE);
	finish();
}
AT_CLIENT(during_a_blocked_read)
{
	take(THRESHOLD);
	UNTIL(has_link());
	give(PIECE), finish();
}

/* The threshold's worth goes over TCP, and one more piece once there is a link. */
static void give_around_the_link(void)
{
	give(THRESHOLD);
	UNTIL(has_link());
	give(PIECE), finish();
}

SWITCH(during_a_read_of_all)
AT_SERVER(during_a_read_of_all)
{
	IS(take_some(THRESHOLD + PIECE, MSG_WAITALL), == THRESHOLD + PIECE);
	IS(counters().received_bytes, > 0);
	finish();
}
AT_CLIENT(during_a_read_of_all) { give_around_the_link(); }

/* In the next three, the reader takes nothing of TCP's part until the rest has come too. */
SWITCH(during_a_peek_at_all)
AT_SERVER(during_a_peek_at_all)
{
	IS(FRONT(recv)(fd, inbox, THRESHOLD + PIECE, MSG_PEEK | MSG_WAITALL), == THRESHOLD + PIECE);
	check_peeked(inbox, THRESHOLD + PIECE), take(THRESHOLD + PIECE), finish();
}
AT_CLIENT(during_a_peek_at_all) { give_around_the_link(); }

SWITCH(under_a_low_water_mark)
AT_SERVER(under_a_low_water_mark)
{
	set_on_socket(fd, SOL_SOCKET, SO_RCVLOWAT, THRESHOLD + PIECE);
	IS(ready(fd, POLLIN, WAIT_MS), == POLLIN);
	IS(take_some(BULK, MSG_DONTWAIT), == THRESHOLD + PIECE);
	set_on_socket(fd, SOL_SOCKET, SO_RCVLOWAT, 1), finish();
}
AT_CLIENT(under_a_low_water_mark) { give_around_the_link(); }

SWITCH(while_the_reader_only_counts)
AT_SERVER(while_the_reader_only_counts)
{
	UNTIL(unread() == THRESHOLD + PIECE);
	take(THRESHOLD + PIECE), finish();
}
AT_CLIENT(while_the_reader_only_counts) { give_around_the_link(); }

/* A read that waits for its low-water mark has some of its bytes from each transport. */
SWITCH(during_a_read_up_to_the_mark)
AT_SERVER(during_a_read_up_to_the_mark)
{
	set_on_socket(fd, SOL_SOCKET, SO_RCVLOWAT, THRESHOLD + PIECE);
	IS(take_some(BULK, 0), == THRESHOLD + PIECE);
	set_on_socket(fd, SOL_SOCKET, SO_RCVLOWAT, 1), finish();
}
AT_CLIENT(during_a_read_up_to_the_mark) { give_around_the_link(); }

/* The urgent byte is the last that TCP has brought, and is still unread when the link comes. */
SWITCH(with_urgent_data_pending)
AT_SERVER(with_urgent_data_pending)
{
	await();
	IS(ready(fd, POLLPRI, WAIT_MS), == POLLPRI);
	take(THRESHOLD - 1000);
	CHECK(FRONT(recv)(fd, inbox, 1, MSG_OOB) == 1 && inbox[0] == '!');
	take(PIECE), finish();
}
AT_CLIENT(with_urgent_data_pending)
{
	give(THRESHOLD - 1000);
	IS(FRONT(send)(fd, "!", 1, MSG_OOB), == 1);
	give(1000), usleep(300000), give(PIECE - 1000), tell(), finish();
}

/* ---- epoll ---- */

/* Each arrival is reported, and nothing is between arrivals, on a set that was made on TCP. */
static void report_each_arrival(int mode)
{
	int epoll = watch(fd, EPOLLIN | mode);
	do {
		IS(next_events(epoll, 0), == 0);
		meet(), give(PIECE);
		for (long left = PIECE, count; left;) {
			IS(next_events(epoll, WAIT_MS), == EPOLLIN);
			IS(count = take_some(left, MSG_DONTWAIT), > 0);
			left -= count;
		}
		usleep(5000);
	} while (!both_agree(counters().received_bytes >= 3 * PIECE));
	finish();
}

SWITCH(under_epoll)
AT_BOTH(under_epoll) { report_each_arrival(0); }

SWITCH(under_edge_triggered_epoll)
AT_BOTH(under_edge_triggered_epoll) { report_each_arrival(EPOLLET); }

/* Each end acts only on an edge, so one that is lost stops the stream. */
SWITCH(edges_drive_a_stream_both_ways)
AT_BOTH(edges_drive_a_stream_both_ways)
{
	int epoll = watch(fd, EPOLLIN | EPOLLOUT | EPOLLET);
	unblock(fd);
	/* The first round is below the threshold, so that a late end has one on TCP too. */
	long round = PIECE;
	do {
		const char *next = next_bytes(round);
		long to_give = round, to_take = round, count;
		round = BULK / 4;
		for (int events = EPOLLIN | EPOLLOUT;;) {
			while (events & EPOLLOUT && to_give && (count = FRONT(send)(fd, next, to_give, 0)) > 0)
				next += count, to_give -= count;
			while (events & EPOLLIN && to_take && (count = take_some(to_take, 0)) > 0)
				to_take -= count;
			if (!to_give && !to_take)
				break;
			CHECK(events = next_events(epoll, WAIT_MS));
		}
	} while (!both_agree(counters().sent_bytes > BULK / 4));
	IS(counters().tcp_bytes, > PIECE);
	meet();
}

/* ---- fork ---- */

/* A new child sends each piece, and takes the reply, from before the switch until after it. */
SWITCH(during_fork)
AT_SERVER(during_fork)
{
	do
		take(PIECE), give(PIECE), take(PIECE), give(PIECE);
	while (!both_agree(counters().received_bytes >= 4 * PIECE));
	finish();
}
AT_CLIENT(during_fork)
{
	do {
		pid_t child = (give(PIECE), fork());
		if (!child)
			take(PIECE), give(PIECE), _exit(0);
		reap(child), taken += PIECE, given += PIECE, take(PIECE);
	} while (!both_agree(counters().received_bytes >= 4 * PIECE));
	finish();
}

/* ---- Ending a stream at each stage of the switch ---- */

enum stage { LINK_ASKED_FOR, LINK_UNUSED, READER_BEHIND, READER_CAUGHT_UP, STAGES };
#define EACH_STAGE for (enum stage stage = 0; stage < STAGES; stage++)

static void give_up_to(enum stage stage)
{
	dial_anew(), talk_on_tcp(), give(THRESHOLD);
	if (stage >= LINK_UNUSED)
		UNTIL(has_link());
	if (stage == READER_CAUGHT_UP)
		await();
	if (stage >= READER_BEHIND)
		give(PIECE);
}

/* Except at the last stage, nothing is read until the client has ended its stream. */
static void take_up_to(enum stage stage, int listener)
{
	begin(accepted(listener)), talk_on_tcp();
	if (stage == READER_CAUGHT_UP) {
		take(THRESHOLD), tell(), take(PIECE), await();
		IS(counters().received_bytes, == PIECE);
	} else {
		await(), take(THRESHOLD + (stage == READER_BEHIND ? PIECE : 0));
	}
	take_the_end();
}

static void take_at_each_stage(int listener)
{
	listener = serve(listener);
	EACH_STAGE take_up_to(stage, listener), FRONT(close)(fd);
}

SERVER(during_close) { take_at_each_stage(listener); }
CLIENT(during_close)
{
	await();
	EACH_STAGE give_up_to(stage), FRONT(close)(fd), tell();
}

SERVER(during_exit) { take_at_each_stage(listener); }
CLIENT(during_exit)
{
	await();
	EACH_STAGE {
		pid_t child = fork();
		if (!child)
			give_up_to(stage), _exit(0);
		reap(child), tell();
	}
}

/* The direction that is left open still gets to RDMA. */
SERVER(during_shutdown)
{
	listener = serve(listener);
	EACH_STAGE {
		take_up_to(stage, listener);
		UNTIL((give(PIECE), both_agree(counters().sent_bytes >= PIECE)));
		FRONT(close)(fd);
	}
}
CLIENT(during_shutdown)
{
	await();
	EACH_STAGE {
		give_up_to(stage);
		CHECK(!FRONT(shutdown)(fd, SHUT_WR));
		tell();
		do
			take(PIECE);
		while (!both_agree(true));
		take_the_end(), FRONT(close)(fd);
	}
}
