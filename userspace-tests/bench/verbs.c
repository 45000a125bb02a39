// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * The least that a reliable exchange can cost: one inline, unsignalled RDMA WRITE each way, which
 * the other end finds by watching its memory. There is no stream, no flow control and no sleeping,
 * so this carries only pingpong, on one connection.
 */
#include "sockbench.h"

#include <rdma/rdma_cma.h>
#include <sched.h>

#define MAX_MESSAGE	128
#define SLOTS		4
#define DEPTH		256
/* No byte of the pattern has this value. */
#define EMPTY		0xff

struct target {
	uint64_t address;
	uint32_t key;
};

static struct rdma_cm_id *listener, *id;
static uint8_t slots[SLOTS][MAX_MESSAGE];
static struct target peer;
static uint64_t sent, received;

static struct rdma_cm_id *endpoint(int flags)
{
	struct ibv_qp_init_attr queues = {
		.cap = { .max_send_wr = DEPTH, .max_recv_wr = 1, .max_send_sge = 1,
			 .max_recv_sge = 1, .max_inline_data = MAX_MESSAGE },
	};
	struct rdma_addrinfo info = {
		.ai_flags = flags, .ai_family = AF_INET,
		.ai_qp_type = IBV_QPT_RC, .ai_port_space = RDMA_PS_TCP,
	};
	struct rdma_cm_id *made;

	if (mode != PINGPONG || size > MAX_MESSAGE || id)
		errx(2, "raw verbs carry only pingpong of up to %d bytes, once", MAX_MESSAGE);
	*(flags ? &info.ai_src_addr : &info.ai_dst_addr) = (struct sockaddr *)&address;
	*(flags ? &info.ai_src_len : &info.ai_dst_len) = sizeof(address);
	must(rdma_create_ep(&made, &info, NULL, &queues), "rdma_create_ep");
	return made;
}

/* Tells the peer where to write, by rdma_connect() or rdma_accept(). */
static void offer_slots(int (*call)(struct rdma_cm_id *, struct rdma_conn_param *))
{
	struct ibv_mr *region = ibv_reg_mr(id->pd, slots, sizeof(slots),
					   IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);

	if (!region)
		err(1, "ibv_reg_mr");
	memset(slots, EMPTY, sizeof(slots));

	struct target own = { (uintptr_t)slots, region->rkey };
	struct rdma_conn_param parameters = {
		.private_data = &own, .private_data_len = sizeof(own), .retry_count = 6,
	};

	must(call(id, &parameters), "the handshake");
}

static void learn_target(void)
{
	if (id->event->param.conn.private_data_len < sizeof(peer))
		errx(1, "the peer did not say where to write");
	memcpy(&peer, id->event->param.conn.private_data, sizeof(peer));
}

int listen_at_address(void)
{
	listener = endpoint(RAI_PASSIVE);
	return must(rdma_listen(listener, 1), "rdma_listen");
}

int accept_from(int)
{
	must(rdma_get_request(listener, &id), "rdma_get_request");
	learn_target();
	offer_slots(rdma_accept);
	return 0;
}

int dial(void)
{
	id = endpoint(0);
	offer_slots(rdma_connect);
	learn_target();
	return 0;
}

void hang_up(int)
{
	must(rdma_disconnect(id), "rdma_disconnect");
}

void put(int, const void *data, size_t length)
{
	/* The queue's entries come back only with a completion, so ask for two in each lap. */
	bool signalled = sent % (DEPTH / 2) == 0;
	struct ibv_send_wr *bad, request = {
		.sg_list = &(struct ibv_sge){ (uintptr_t)data, length, 0 },
		.num_sge = 1,
		.opcode = IBV_WR_RDMA_WRITE,
		.send_flags = IBV_SEND_INLINE | (signalled ? IBV_SEND_SIGNALED : 0),
		.wr.rdma = { peer.address + sent % SLOTS * MAX_MESSAGE, peer.key },
	};

	if (signalled && sent) {
		struct ibv_wc completion;

		while (!must(ibv_poll_cq(id->send_cq, 1, &completion), "ibv_poll_cq"))
			sched_yield();
		if (completion.status)
			errx(1, "a write failed: %s", ibv_wc_status_str(completion.status));
	}
	if ((errno = ibv_post_send(id->qp, &request, &bad)))
		err(1, "ibv_post_send");
	sent++;
}

/* Bytes may land in any order, so this waits for each. A software device needs the CPU too. */
ssize_t get_some(int, void *data, size_t length)
{
	uint8_t *slot = slots[received % SLOTS];

	while (memchr(slot, EMPTY, length))
		sched_yield();
	__atomic_thread_fence(__ATOMIC_ACQUIRE);
	memcpy(data, slot, length);
	memset(slots[(received + SLOTS - 1) % SLOTS], EMPTY, length);
	received++;
	return length;
}

void exchange(int fd, const void *request, void *reply)
{
	put(fd, request, size);
	get(fd, reply, size);
}
