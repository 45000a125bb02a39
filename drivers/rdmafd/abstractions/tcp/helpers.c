// SPDX-License-Identifier: GPL-2.0

#include <linux/filelock.h>
#include <linux/inetdevice.h>
#include <linux/netfilter.h>
#include <net/inet_common.h>
#include <net/ipv6.h>
#include <net/sock.h>
#include <net/tcp.h>
#include <net/transp_v6.h>
#include <net/xfrm.h>

enum rdmafd_tcp_constant {
	CONSTANT(SOCK_STREAM), CONSTANT(SOCK_DGRAM), CONSTANT(SS_UNCONNECTED), CONSTANT(SS_CONNECTED),
	CONSTANT(TCP_LISTEN), CONSTANT(TCP_CLOSE), CONSTANT(TCP_SYN_SENT), CONSTANT(TCP_SYN_RECV),
	CONSTANT(SOCK_FASYNC), CONSTANT(SOCK_LINGER), CONSTANT(SOCK_ZEROCOPY),
	CONSTANT(SOCK_RCVTSTAMP), CONSTANT(SOCK_RCVTSTAMPNS), CONSTANT(SOCK_TSTAMP_NEW),
	CONSTANT(SOCK_WAKE_IO), CONSTANT(SOCK_CUSTOM_SOCKOPT), CONSTANT(SOCK_SUPPORT_ZC),
	CONSTANT(SOCK_SNDBUF_LOCK), CONSTANT(SOCK_RCVBUF_LOCK), CONSTANT(SOF_TIMESTAMPING_MASK),
	CONSTANT(RCV_SHUTDOWN), CONSTANT(SEND_SHUTDOWN), CONSTANT(NF_ACCEPT), CONSTANT(NF_DROP),
	CONSTANT(NFPROTO_IPV4), CONSTANT(NFPROTO_IPV6), CONSTANT(NF_INET_LOCAL_OUT),
};

/* Sockets */

bool rdmafd_sk_is_tcp(const struct sock *sk) { return sk_is_tcp(sk); }
struct net *rdmafd_sock_net(const struct sock *sk) { return sock_net(sk); }
int rdmafd_sock_error(struct sock *sk) { return sock_error(sk); }
unsigned int rdmafd_sk_family(const struct sock *sk) { return READ_ONCE(sk->sk_family); }
unsigned int rdmafd_sk_state(const struct sock *sk) { return READ_ONCE(sk->sk_state); }
sockptr_t rdmafd_kernel_sockptr(void *pointer) { return KERNEL_SOCKPTR(pointer); }

/* Fields of a socket. The kernel crate does not bind the structures that have them. */

void rdmafd_lock_sock(struct sock *sk) { lock_sock(sk); }
bool rdmafd_sk_is_kernels(const struct sock *sk) { return sk->sk_kern_sock; }
bool rdmafd_sk_has_filter(const struct sock *sk) { return rcu_access_pointer(sk->sk_filter); }
u8 rdmafd_sk_min_ttl(const struct sock *sk) { return READ_ONCE(inet_sk(sk)->min_ttl); }
bool rdmafd_sk_has_queued_error(const struct sock *sk) { return !skb_queue_empty_lockless(&sk->sk_error_queue); }
u32 rdmafd_sk_tsflags(const struct sock *sk) { return READ_ONCE(sk->sk_tsflags); }
bool rdmafd_sk_in_repair(const struct sock *sk) { return tcp_sk(sk)->repair; }

void rdmafd_sock_valbool_flag(struct sock *sk, unsigned int flag, bool on)
{
	sock_valbool_flag(sk, flag, on);
}

bool rdmafd_sk_has_file(const struct sock *sk)
{
	const struct socket *socket = READ_ONCE(sk->sk_socket);

	return socket && READ_ONCE(socket->file);
}

u8 rdmafd_sk_min_hopcount(const struct sock *sk)
{
	return inet6_sk(sk) ? READ_ONCE(inet6_sk(sk)->min_hopcount) : 0;
}

/* The name of the cgroup at one level of the socket's path, if that is so long. Call it under RCU. */
const char *rdmafd_sk_cgroup_name(struct sock *sk, int level)
{
#ifdef CONFIG_SOCK_CGROUP_DATA
	struct cgroup *cgroup = cgroup_ancestor(sock_cgroup_ptr(&sk->sk_cgrp_data), level);

	if (cgroup)
		return rcu_dereference(cgroup->kn->name);
#endif
	return NULL;
}

/* The fields behind the socket options that mean something over RDMA. Times are in jiffies. */
struct rdmafd_tcp_options {
	long send_timeout, receive_timeout;
	unsigned long linger_time, pacing_rate;
	int send_buffer, receive_buffer, receive_lowat;
	u32 keepalive_idle, keepalive_interval, keepalive_probes, user_timeout_ms, unsent_lowat;
	u8 locks, syn_retries, tos, traffic_class;
	bool lingers, keepalive, urgent_inline, cork, annotates_reads;
};

struct rdmafd_tcp_options rdmafd_sk_options(const struct sock *sk)
{
	const struct inet_connection_sock *icsk = inet_csk(sk);
	const struct tcp_sock *tp = tcp_sk(sk);

	return (struct rdmafd_tcp_options){
		.send_timeout = READ_ONCE(sk->sk_sndtimeo),
		.receive_timeout = READ_ONCE(sk->sk_rcvtimeo),
		.linger_time = READ_ONCE(sk->sk_lingertime),
		.pacing_rate = READ_ONCE(sk->sk_max_pacing_rate),
		.send_buffer = READ_ONCE(sk->sk_sndbuf),
		.receive_buffer = READ_ONCE(sk->sk_rcvbuf),
		.receive_lowat = READ_ONCE(sk->sk_rcvlowat),
		.keepalive_idle = keepalive_time_when(tp),
		.keepalive_interval = keepalive_intvl_when(tp),
		.keepalive_probes = keepalive_probes(tp),
		.user_timeout_ms = READ_ONCE(icsk->icsk_user_timeout),
		.unsent_lowat = READ_ONCE(tp->notsent_lowat),
		.locks = sk->sk_userlocks,
		.syn_retries = READ_ONCE(icsk->icsk_syn_retries),
		.tos = READ_ONCE(inet_sk(sk)->tos),
		.traffic_class = inet6_sk(sk) ? READ_ONCE(inet6_sk(sk)->tclass) : 0,
		.lingers = sock_flag(sk, SOCK_LINGER),
		.keepalive = sock_flag(sk, SOCK_KEEPOPEN),
		.urgent_inline = sock_flag(sk, SOCK_URGINLINE),
		.cork = tp->nonagle & TCP_NAGLE_CORK,
		.annotates_reads = tp->recvmsg_inq || sock_flag(sk, SOCK_RCVTSTAMP),
	};
}

/* Upgraded sockets */

void rdmafd_get_module(struct module *module) { __module_get(module); }
void rdmafd_put_module(struct module *module) { module_put(module); }
void rdmafd_sock_hold(struct sock *sk) { sock_hold(sk); }
void rdmafd_sock_put(struct sock *sk) { sock_put(sk); }
void rdmafd_sock_graft(struct sock *sk, struct socket *socket) { sock_graft(sk, socket); }
bool rdmafd_sock_flag(const struct sock *sk, unsigned int flag) { return sock_flag(sk, flag); }
struct inode *rdmafd_socket_inode(struct socket *socket) { return SOCK_INODE(socket); }
struct socket *rdmafd_sk_socket(const struct sock *sk) { return READ_ONCE(sk->sk_socket); }
struct socket_wq *rdmafd_sk_wq(const struct sock *sk) { return rcu_dereference(sk->sk_wq); }
void rdmafd_sk_set_err(struct sock *sk, int error) { WRITE_ONCE(sk->sk_err, error); }
void rdmafd_sk_set_peek_off(struct sock *sk, int offset) { WRITE_ONCE(sk->sk_peek_off, offset); }
u32 rdmafd_sk_backlog(const struct sock *sk) { return READ_ONCE(sk->sk_max_ack_backlog); }
u32 rdmafd_sk_disconnects(const struct sock *sk) { return READ_ONCE(sk->sk_disconnects); }
bool rdmafd_sk_reports_inq(const struct sock *sk) { return tcp_sk(sk)->recvmsg_inq; }
void *rdmafd_sk_ulp_data(const struct sock *sk) { return (__force void *)READ_ONCE(inet_csk(sk)->icsk_ulp_data); }
const struct bio_vec *rdmafd_iov_iter_bvec(const struct iov_iter *iter) { return iter->bvec; }
bool rdmafd_sendpage_ok(struct page *page) { return sendpage_ok(page); }

bool rdmafd_current_has_io_uring(void)
{
#ifdef CONFIG_IO_URING
	return current->io_uring;
#else
	return false;
#endif
}

const struct tcp_ulp_ops *rdmafd_sk_ulp(const struct sock *sk)
{
	/* Pairs with the store in rdmafd_sk_set_ulp(). */
	return smp_load_acquire(&inet_csk(sk)->icsk_ulp_ops);
}

void rdmafd_sk_set_ulp(struct sock *sk, const struct tcp_ulp_ops *ulp, void *data)
{
	rcu_assign_pointer(inet_csk(sk)->icsk_ulp_data, data);
	/* Whoever finds the protocol must find its data. */
	smp_store_release(&inet_csk(sk)->icsk_ulp_ops, ulp);
}

void rdmafd_sock_poll_wait(struct file *file, struct socket *socket, poll_table *table)
{
	sock_poll_wait(file, socket, table);
}

int rdmafd_copy_from_sockptr(void *to, sockptr_t from, size_t offset, size_t size)
{
	return copy_from_sockptr_offset(to, from, offset, size);
}

int rdmafd_check_zeroed_sockptr(sockptr_t from, size_t offset, size_t size)
{
	return check_zeroed_sockptr(from, offset, size);
}

/* Each of these is false in a kernel that was built without the feature. */

bool rdmafd_sk_has_md5_key(const struct sock *sk)
{
#ifdef CONFIG_TCP_MD5SIG
	const struct tcp_md5sig_info *info = rcu_dereference(tcp_sk(sk)->md5sig_info);

	return info && !hlist_empty(&info->head);
#else
	return false;
#endif
}

bool rdmafd_sk_has_ao(const struct sock *sk)
{
#ifdef CONFIG_TCP_AO
	const struct tcp_ao_info *info = rcu_dereference(tcp_sk(sk)->ao_info);

	return info && (info->ao_required || !hlist_empty(&info->head));
#else
	return false;
#endif
}

bool rdmafd_sk_has_xfrm_policy(const struct sock *sk)
{
#ifdef CONFIG_XFRM
	return rcu_access_pointer(sk->sk_policy[XFRM_POLICY_IN]) ||
	       rcu_access_pointer(sk->sk_policy[XFRM_POLICY_OUT]);
#else
	return false;
#endif
}

/* A connection's bytes */

struct rdmafd_tcp_status {
	u32 write_seq, snd_una, snd_nxt, copied_seq, rcv_nxt, urg_seq;
	int error, lowat, peek_offset;
	u8 shutdown;
	bool has_urgent, done;
};

struct rdmafd_tcp_status rdmafd_sk_status(const struct sock *sk)
{
	const struct tcp_sock *tp = tcp_sk(sk);

	return (struct rdmafd_tcp_status){
		.write_seq = READ_ONCE(tp->write_seq),
		.snd_una = READ_ONCE(tp->snd_una),
		.snd_nxt = READ_ONCE(tp->snd_nxt),
		.copied_seq = READ_ONCE(tp->copied_seq),
		.rcv_nxt = READ_ONCE(tp->rcv_nxt),
		.urg_seq = READ_ONCE(tp->urg_seq),
		.error = READ_ONCE(sk->sk_err),
		.lowat = READ_ONCE(sk->sk_rcvlowat),
		.peek_offset = READ_ONCE(sk->sk_peek_off),
		.shutdown = READ_ONCE(sk->sk_shutdown),
		.has_urgent = READ_ONCE(tp->urg_data),
		.done = sock_flag(sk, SOCK_DONE),
	};
}

u64 rdmafd_sk_bytes_moved(const struct sock *sk)
{
	return READ_ONCE(tcp_sk(sk)->bytes_acked) + READ_ONCE(tcp_sk(sk)->bytes_received);
}

int rdmafd_sk_rcvlowat(const struct sock *sk) { return READ_ONCE(sk->sk_rcvlowat); }
int rdmafd_sk_peek_off(const struct sock *sk) { return READ_ONCE(sk->sk_peek_off); }
void rdmafd_iov_iter_truncate(struct iov_iter *iter, u64 count) { iov_iter_truncate(iter, count); }
u32 rdmafd_sk_route_mtu(const struct sock *sk) { return READ_ONCE(inet_csk(sk)->icsk_pmtu_cookie); }
u32 rdmafd_sk_peer_mss(const struct sock *sk) { return READ_ONCE(tcp_sk(sk)->rx_opt.mss_clamp); }
u32 rdmafd_sk_queued(const struct sock *sk) { return READ_ONCE(sk->sk_ack_backlog); }
bool rdmafd_sk_fastopen_connect(const struct sock *sk) { return tcp_sk(sk)->fastopen_connect; }
void rdmafd_sk_set_fastopen_connect(struct sock *sk, bool on) { tcp_sk(sk)->fastopen_connect = on; }
void rdmafd_tcp_send_ack(struct sock *sk) { __tcp_send_ack(sk, tcp_sk(sk)->rcv_nxt, 0); }
struct sk_buff *rdmafd_sk_first_received(struct sock *sk) { return skb_peek(&sk->sk_receive_queue); }

long rdmafd_sk_timeout(const struct sock *sk, bool send)
{
	return send ? sock_sndtimeo(sk, false) : sock_rcvtimeo(sk, false);
}

u8 rdmafd_sk_defer_accept(const struct sock *sk)
{
	return READ_ONCE(inet_csk(sk)->icsk_accept_queue.rskq_defer_accept);
}

struct sk_buff *rdmafd_sk_next_received(struct sock *sk, struct sk_buff *skb)
{
	return skb_peek_next(skb, &sk->sk_receive_queue);
}

bool rdmafd_sk_rmem_schedule(struct sock *sk, struct sk_buff *skb, int size)
{
	return sk_rmem_schedule(sk, skb, size);
}

void rdmafd_sk_receive_first(struct sock *sk, struct sk_buff *skb)
{
	skb_set_owner_r(skb, sk);
	__skb_queue_head(&sk->sk_receive_queue, skb);
}

void rdmafd_sk_rewind(struct sock *sk, u32 length)
{
	struct tcp_sock *tp = tcp_sk(sk);

	WRITE_ONCE(tp->copied_seq, tp->copied_seq - length);
	tp->rcvq_space.seq -= length;
}

void rdmafd_sk_fit_receive_buffer(struct sock *sk)
{
	int needed = sk_rmem_alloc_get(sk) + tcp_space_from_win(sk, tcp_receive_window(tcp_sk(sk)));

	if (!(sk->sk_userlocks & SOCK_RCVBUF_LOCK))
		WRITE_ONCE(sk->sk_rcvbuf, max(sk->sk_rcvbuf, needed));
}

struct rdmafd_send_limits {
	int buffer;
	u32 unsent;
};

struct rdmafd_send_limits rdmafd_sk_swap_send_limits(struct sock *sk, struct rdmafd_send_limits new)
{
	struct rdmafd_send_limits old = { sk->sk_sndbuf, tcp_sk(sk)->notsent_lowat };

	WRITE_ONCE(sk->sk_sndbuf, new.buffer);
	WRITE_ONCE(tcp_sk(sk)->notsent_lowat, new.unsent);
	return old;
}

/* The part of inet_shutdown() that is for a connection, without its locking. */
void rdmafd_sk_shutdown(struct sock *sk, int how)
{
	WRITE_ONCE(sk->sk_shutdown, sk->sk_shutdown | how);
	sk->sk_prot->shutdown(sk, how);
	sk->sk_state_change(sk);
}

/* A socket's function tables */

struct rdmafd_callbacks {
	void (*data_ready)(struct sock *sk);
	void (*state_change)(struct sock *sk);
};

struct rdmafd_callbacks rdmafd_sk_swap_callbacks(struct sock *sk, struct rdmafd_callbacks new)
{
	struct rdmafd_callbacks old = { sk->sk_data_ready, sk->sk_state_change };

	WRITE_ONCE(sk->sk_data_ready, new.data_ready);
	WRITE_ONCE(sk->sk_state_change, new.state_change);
	return old;
}

const struct inet_connection_sock_af_ops *rdmafd_sk_af_ops(const struct sock *sk)
{
	return READ_ONCE(inet_csk(sk)->icsk_af_ops);
}

void rdmafd_sk_set_af_ops(struct sock *sk, const struct inet_connection_sock_af_ops *ops)
{
	/* A SYN takes no lock, and must find the table written. */
	smp_store_release(&inet_csk(sk)->icsk_af_ops, ops);
}

void rdmafd_sk_clear_ulp(struct sock *sk)
{
	WRITE_ONCE(inet_csk(sk)->icsk_ulp_ops, NULL);
	rcu_assign_pointer(inet_csk(sk)->icsk_ulp_data, NULL);
}

bool rdmafd_sk_is_in_map(const struct sock *sk) { return READ_ONCE(sk->sk_user_data); }
void rdmafd_call_rcu(struct rcu_head *head, void (*free)(struct rcu_head *)) { call_rcu_hurry(head, free); }
void rdmafd_synchronize_rcu_tasks(void) { synchronize_rcu_tasks(); }
void rdmafd_socket_set_number(struct socket *socket, u64 number) { SOCK_INODE(socket)->i_ino = number; }

bool rdmafd_socket_flag(const struct socket *socket, int flag) { return test_bit(flag, &socket->flags); }

void rdmafd_socket_assign_flag(struct socket *socket, int flag, bool on)
{
	assign_bit(flag, &socket->flags, on);
}

bool rdmafd_sk_has_own_prot(const struct sock *sk) { return sk->sk_prot == sk->sk_prot_creator; }
struct proto *rdmafd_sk_prot(const struct sock *sk) { return sk->sk_prot; }
void rdmafd_sk_set_prot(struct sock *sk, struct proto *prot) { WRITE_ONCE(sk->sk_prot, prot); }
int rdmafd_sk_get_port(struct sock *sk, unsigned short port) { return sk->sk_prot->get_port(sk, port); }

void rdmafd_proto_set_get_port(struct proto *prot, int (*get_port)(struct sock *, unsigned short))
{
	prot->get_port = get_port;
}

int rdmafd_tcp_ioctl(struct sock *sk, int command, int *count) { return tcp_prot.ioctl(sk, command, count); }

void rdmafd_proto_set_ioctl(struct proto *prot, int (*ioctl)(struct sock *, int, int *))
{
	prot->ioctl = ioctl;
}

/* A BPF map that only chooses among listeners keeps its pointer here too. */
bool rdmafd_sk_has_kernel_user(const struct sock *sk)
{
	uintptr_t data = (uintptr_t)READ_ONCE(sk->sk_user_data);

	return data && !(data & SK_USER_DATA_BPF);
}

void rdmafd_sk_data_ready(struct sock *sk) { sk->sk_data_ready(sk); }

/* Multipath TCP. The first is true of a subflow, and the second of the socket around it. */

bool rdmafd_sk_is_mptcp(const struct sock *sk) { return sk_is_mptcp(sk); }
bool rdmafd_sk_is_multipath(const struct sock *sk) { return sk_is_inet(sk) && sk->sk_protocol == IPPROTO_MPTCP; }
void *rdmafd_sk_user_data(struct sock *sk) { return rcu_dereference_sk_user_data(sk); }

void rdmafd_sk_set_user_data(struct sock *sk, void *data)
{
	__rcu_assign_sk_user_data_with_flags(sk, data, data ? SK_USER_DATA_NOCOPY : 0);
}

/* TCP's table of listeners */

struct inet_hashinfo *rdmafd_sk_hashinfo(const struct sock *sk) { return sock_net(sk)->ipv4.tcp_death_row.hashinfo; }
u32 rdmafd_listener_buckets(const struct inet_hashinfo *table) { return table->lhash2_mask + 1; }
void rdmafd_listeners_lock(struct inet_hashinfo *table, u32 bucket) { spin_lock(&table->lhash2[bucket].lock); }
void rdmafd_listeners_unlock(struct inet_hashinfo *table, u32 bucket) { spin_unlock(&table->lhash2[bucket].lock); }

/* The listener after @sk, or with NULL the first. */
struct sock *rdmafd_next_listener(struct inet_hashinfo *table, u32 bucket, struct sock *sk)
{
	return sk ? sk_nulls_next(sk) : sk_nulls_head(&table->lhash2[bucket].nulls_head);
}

/* Handshakes */

bool rdmafd_sk_opens_fast(const struct sock *sk) { return tcp_sk(sk)->fastopen_req; }

/* Takes TCP Fast Open out of the next SYN, and returns whether that would have had bytes. */
bool rdmafd_sk_forgo_fast_open(struct sock *sk)
{
	struct tcp_fastopen_request *request = tcp_sk(sk)->fastopen_req;
	bool has_bytes = request && request->data;

	tcp_sk(sk)->fastopen_req = NULL;
	inet_clear_bit(DEFER_CONNECT, sk);
	kfree(request);
	return has_bytes;
}

/* The SYN that this CPU is giving to TCP, and what its SYN-ACK is to say. */
struct rdmafd_answering_for {
	struct sock *listener;
	u16 port;
	bool answers, required;
};

#ifdef __BINDGEN__
struct rdmafd_answering_for rdmafd_answering(void);
void rdmafd_set_answering(struct rdmafd_answering_for new);
#else
static DEFINE_PER_CPU(struct rdmafd_answering_for, answering);

/* It is set only while soft interrupts are off, and then this task keeps its CPU. */
struct rdmafd_answering_for rdmafd_answering(void)
{
	return in_softirq() ? *this_cpu_ptr(&answering) : (struct rdmafd_answering_for){};
}

void rdmafd_set_answering(struct rdmafd_answering_for new) { *this_cpu_ptr(&answering) = new; }
#endif

/* SMC's bit is free: a listener that has our protocol is not SMC's. */
bool rdmafd_request_answered(const struct request_sock *request) { return inet_rsk(request)->smc_ok; }
void rdmafd_request_set_answered(struct request_sock *request, bool on) { inet_rsk(request)->smc_ok = on; }
u32 rdmafd_request_sequence(const struct request_sock *request) { return tcp_rsk(request)->snt_isn; }
struct sock *rdmafd_request_listener(const struct request_sock *request) { return request->rsk_listener; }

/*
 * TCP_DEFER_ACCEPT ignores a bare ACK until a request has timed out this often. TCP shifts by that
 * count, so the listener is left with 40 at most, which is over an hour.
 */
void rdmafd_request_end_deferral(struct request_sock *request)
{
	struct request_sock_queue *queue = &inet_csk(request->rsk_listener)->icsk_accept_queue;
	u8 count = min(READ_ONCE(queue->rskq_defer_accept), 40);

	if (!count || request->num_timeout)
		return;
	WRITE_ONCE(queue->rskq_defer_accept, count);
	request->num_timeout = count;
	atomic_dec(&queue->young);
}

void rdmafd_tcp_send_reset(struct sk_buff *skb, bool ipv4)
{
	(ipv4 ? &tcp_prot : &tcpv6_prot)->rsk_prot->send_reset(NULL, skb, SK_RST_REASON_NO_SOCKET);
}

/* Packets */

struct sock *rdmafd_skb_sk(const struct sk_buff *skb) { return skb->sk; }
bool rdmafd_sk_fullsock(const struct sock *sk) { return sk_fullsock(sk); }

/* Whether it belongs to a full socket that is not TCP's, or that has no upper-layer protocol. */
bool rdmafd_skb_is_plain(const struct sk_buff *skb)
{
	const struct sock *sk = skb->sk;

	return sk && sk_fullsock(sk) && !(sk_is_tcp(sk) && READ_ONCE(inet_csk(sk)->icsk_ulp_ops));
}

struct request_sock *rdmafd_sk_request(struct sock *sk)
{
	return sk && sk->sk_state == TCP_NEW_SYN_RECV ? inet_reqsk(sk) : NULL;
}

unsigned int rdmafd_skb_len(const struct sk_buff *skb) { return skb->len; }
unsigned int rdmafd_skb_truesize(const struct sk_buff *skb) { return skb->truesize; }
u32 rdmafd_skb_seq(const struct sk_buff *skb) { return TCP_SKB_CB(skb)->seq; }
u32 rdmafd_skb_iif(const struct sk_buff *skb) { return skb->skb_iif; }
int rdmafd_skb_network_offset(const struct sk_buff *skb) { return skb_network_offset(skb); }
int rdmafd_skb_transport_offset(const struct sk_buff *skb) { return skb_transport_offset(skb); }
void rdmafd_skb_reset_network_header(struct sk_buff *skb) { skb_reset_network_header(skb); }
bool rdmafd_skb_is_nonlinear(const struct sk_buff *skb) { return skb_is_nonlinear(skb); }
bool rdmafd_skb_awaits_checksum(const struct sk_buff *skb) { return skb->ip_summed == CHECKSUM_PARTIAL; }
bool rdmafd_skb_will_be_transformed(const struct sk_buff *skb) { return skb_dst(skb) && dst_xfrm(skb_dst(skb)); }
bool rdmafd_secpath_exists(const struct sk_buff *skb) { return secpath_exists((struct sk_buff *)skb); }
int rdmafd_skb_cow_head(struct sk_buff *skb, unsigned int room) { return skb_cow_head(skb, room); }
void rdmafd_skb_set_paged_length(struct sk_buff *skb, u32 length) { skb->len = skb->data_len = length; }
struct sk_buff *rdmafd_alloc_empty_skb(void) { return alloc_skb(0, GFP_KERNEL_ACCOUNT); }
void rdmafd_skb_get(struct sk_buff *skb) { skb_get(skb); }
void rdmafd_skb_zcopy_set(struct sk_buff *skb, struct ubuf_info *notice) { skb_zcopy_set(skb, notice, NULL); }
void rdmafd_net_zcopy_put(struct ubuf_info *notice) { net_zcopy_put(notice); }
void rdmafd_consume_skb(struct sk_buff *skb) { consume_skb(skb); }
u32 rdmafd_hook_interface(const struct nf_hook_state *state) { return state->out ? state->out->ifindex : 0; }

void rdmafd_skb_set_segment(struct sk_buff *skb, u32 start, u32 end, bool fin)
{
	TCP_SKB_CB(skb)->seq = start;
	TCP_SKB_CB(skb)->end_seq = end;
	TCP_SKB_CB(skb)->tcp_flags = TCPHDR_ACK | (fin ? TCPHDR_FIN : 0);
}

/* Addresses */

struct net_device *rdmafd_netdev_by_index(struct net *net, int index) { return dev_get_by_index_rcu(net, index); }
struct net_device *rdmafd_next_netdev(struct net_device *device) { return next_net_device_rcu(device); }
struct in_ifaddr *rdmafd_next_ifaddr(const struct in_ifaddr *entry) { return rcu_dereference(entry->ifa_next); }
u32 rdmafd_ifaddr_local(const struct in_ifaddr *entry) { return (__force u32)entry->ifa_local; }

struct net_device *rdmafd_first_netdev(struct net *net)
{
	return list_first_or_null_rcu(&net->dev_base_head, struct net_device, dev_list);
}

struct in_ifaddr *rdmafd_first_ifaddr(const struct net_device *device)
{
	const struct in_device *in_device = __in_dev_get_rcu(device);

	return in_device ? rcu_dereference(in_device->ifa_list) : NULL;
}

/* File locks */

struct file *rdmafd_lock_file(const struct file_lock *lock) { return lock->c.flc_file; }
void *rdmafd_lock_owner(const struct file_lock *lock) { return lock->c.flc_owner; }

bool rdmafd_lock_has_ops(const struct file_lock *lock, const struct file_lock_operations *ops) { return lock->fl_ops == ops; }
struct file_lock_context *rdmafd_locks_context(struct file *file) { return locks_inode_context(file_inode(file)); }
void rdmafd_locks_lock(struct file_lock_context *context) { spin_lock(&context->flc_lock); }
void rdmafd_locks_unlock(struct file_lock_context *context) { spin_unlock(&context->flc_lock); }

/* The POSIX lock after @lock, or with NULL the first. */
struct file_lock *rdmafd_locks_next(struct file_lock_context *context, struct file_lock *lock)
{
	struct list_head *next = lock ? lock->c.flc_list.next : context->flc_posix.next;

	return next == &context->flc_posix ? NULL : list_entry(next, struct file_lock, c.flc_list);
}

void rdmafd_lock_describe(struct file_lock *lock, struct file *file,
			  const struct file_lock_operations *ops)
{
	lock->c.flc_owner = current->files;
	lock->c.flc_pid = current->tgid;
	lock->c.flc_file = file;
	lock->c.flc_flags = FL_POSIX;
	lock->c.flc_type = F_RDLCK;
	lock->fl_start = OFFSET_MAX;
	lock->fl_end = OFFSET_MAX;
	lock->fl_ops = ops;
}

/* Names */

struct rdmafd_name {
	u8 v4[4], v6[16];
	u16 port;
	u32 interface;
};

struct rdmafd_name rdmafd_sk_name(const struct sock *sk, bool peer)
{
	struct rdmafd_name name = {
		.port = peer ? ntohs(READ_ONCE(sk->sk_dport)) : ntohs(READ_ONCE(inet_sk(sk)->inet_sport)),
		.interface = READ_ONCE(sk->sk_bound_dev_if),
	};

	memcpy(name.v4, peer ? &sk->sk_daddr : &sk->sk_rcv_saddr, sizeof(name.v4));
	memcpy(name.v6, peer ? &sk->sk_v6_daddr : &sk->sk_v6_rcv_saddr, sizeof(name.v6));
	return name;
}
