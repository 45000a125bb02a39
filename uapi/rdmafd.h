/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/*
 * rdmafd: an RDMA connection as a file descriptor.
 *
 * This header defines the ABI; docs/abi.md explains how the parts fit.
 *
 * Every structure has one layout for 32-bit and 64-bit callers. A structure's
 * size travels in the ioctl number, so it can grow: the kernel accepts a longer
 * one whose extra bytes are zero (E2BIG otherwise) and refuses one shorter than
 * its first version (EINVAL). Reserved fields and unknown flags must be zero
 * (EINVAL). An unknown ioctl is ENOTTY and a bad pointer is EFAULT.
 */
#ifndef _UAPI_RDMAFD_H
#define _UAPI_RDMAFD_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define RDMAFD_DEVICE		"/dev/rdmafd"
#define RDMAFD_ABI_VERSION	2

/**
 * struct rdmafd_address - an IP address and port
 * @family: AF_INET or AF_INET6; 0 in results where there is none
 * @port: in network byte order
 * @scope_id: the interface of a link-local IPv6 address
 * @bytes: the address; IPv4 uses the first four and leaves the rest zero
 */
struct rdmafd_address {
	__u16 family;
	__be16 port;
	__u32 scope_id;
	__u8 bytes[16];
};

/* Flags of the calls that return a descriptor. */
#define RDMAFD_CLOEXEC		(1U << 0)
#define RDMAFD_NONBLOCK		(1U << 1)
/* RDMAFD_IOC_CREATE only: make a file for @socket. */
#define RDMAFD_ADOPT		(1U << 2)
/* struct rdmafd_status only: programs hold it through its socket, and no file. */
#define RDMAFD_UPGRADED		(1U << 3)

/**
 * struct rdmafd_create - makes an endpoint's file
 * @flags: RDMAFD_CLOEXEC, RDMAFD_NONBLOCK, RDMAFD_ADOPT
 * @family: AF_INET or AF_INET6
 * @socket: with RDMAFD_ADOPT, a TCP socket of that family, which the caller may
 *	then close; otherwise 0
 * @reserved: zero
 *
 * The file wraps an upgraded TCP socket for life. An adopted one may be in any
 * state, and is upgraded unless it has been. Otherwise the socket is a new one
 * that has SO_REUSEADDR and requires RDMA.
 */
struct rdmafd_create {
	__u32 flags;
	__u32 family;
	__s32 socket;
	__u32 reserved;
};

/**
 * struct rdmafd_subnet - a range of peers of one family, so ::/0 holds no IPv4 address
 * @address: its port and scope are zero
 * @prefix: leading bits that must match
 * @reserved: zero
 */
struct rdmafd_subnet {
	struct rdmafd_address address;
	__u32 prefix;
	__u32 reserved;
};

/**
 * struct rdmafd_allow - limits the clients to which a listener offers RDMA
 * @subnets: points to an array of struct rdmafd_subnet
 * @count: at most 256; 0 allows every peer
 * @flags: zero
 */
struct rdmafd_allow {
	__aligned_u64 subnets;
	__u32 count;
	__u32 flags;
};

#define RDMAFD_TRANSPORT_RDMA	(1U << 0)
#define RDMAFD_TRANSPORT_TCP	(1U << 1)

/* The value of an option that is left to the host. */
#define RDMAFD_UNSET		0xffffffffU

/* Times are in microseconds. An accepted endpoint starts with its listener's. */
enum rdmafd_option_name {
	/*
	 * The size to which a ring may grow, rounded up to a power of two of at
	 * least 16 KiB; over 8 MiB is EINVAL. Default 512 KiB, or more on a path
	 * whose bandwidth and delay need it. Of that a receive ring takes only
	 * 128 KiB until its reader has taken some or waits for more.
	 */
	RDMAFD_OPT_SEND_RING = 1,
	RDMAFD_OPT_RECEIVE_RING = 2,
	/* As SO_SNDTIMEO and SO_RCVTIMEO. Default 0: wait for ever. */
	RDMAFD_OPT_SEND_TIMEOUT = 3,
	RDMAFD_OPT_RECEIVE_TIMEOUT = 4,
	/* How long a connect that requires RDMA may take. Default 30 s. */
	RDMAFD_OPT_CONNECT_TIMEOUT = 5,
	/* Silence after which the peer is probed. Default 30 s; 0 never probes. */
	RDMAFD_OPT_KEEPALIVE = 6,
	/*
	 * As TCP_USER_TIMEOUT: how long data or a probe may go unanswered.
	 * Default 0: 15 min.
	 */
	RDMAFD_OPT_PEER_TIMEOUT = 7,
	/*
	 * How long the flush after the last close may go without progress, while
	 * the peer still answers. 0 resets the connection at close. Default 15 min.
	 */
	RDMAFD_OPT_LINGER = 8,
	/* The IP type-of-service byte; set before connect or listen. Default unset. */
	RDMAFD_OPT_TRAFFIC_CLASS = 9,
	/* As IPV6_V6ONLY; set before bind. Default unset: net.ipv6.bindv6only. */
	RDMAFD_OPT_V6ONLY = 10,
	/* As SO_REUSEPORT; set before bind. */
	RDMAFD_OPT_REUSE_PORT = 11,
	/* As SO_RCVLOWAT. Above 1, reads stay on the kernel path. */
	RDMAFD_OPT_RECEIVE_LOWAT = 12,
	/* The longest a blocking call polls before it sleeps; at most 10 ms. */
	RDMAFD_OPT_BUSY_POLL = 13,
	/* How long RDMAFD_OPT_SWITCH_AFTER of 0 waits for a link. Default 250 ms. */
	RDMAFD_OPT_FALLBACK_TIMEOUT = 14,
	/*
	 * RDMAFD_TRANSPORT_* that may carry the bytes of later connections.
	 * Default: both, but RDMA alone if RDMAFD_IOC_CREATE has made the socket.
	 */
	RDMAFD_OPT_TRANSPORTS = 15,
	/* As SO_ERROR: get only, and getting clears it. */
	RDMAFD_OPT_ERROR = 16,
	/*
	 * As the time of SO_LINGER: how long the last close waits for the peer to
	 * have all that was written. Default 0: close never waits.
	 */
	RDMAFD_OPT_CLOSE_WAIT = 17,
	/*
	 * As SO_PEEK_OFF: how many unread bytes the next peek skips. Peeks add to
	 * it, and reads take from it. While it is set, reads stay on the kernel
	 * path. Default unset.
	 */
	RDMAFD_OPT_PEEK_OFFSET = 18,
	/*
	 * As TCP_DEFER_ACCEPT: how long a connection that has sent nothing is kept
	 * from accept, unless it requires RDMA. Default 0.
	 */
	RDMAFD_OPT_DEFER_ACCEPT = 19,
	/*
	 * As TCP_NOTSENT_LOWAT: writes wait while this many bytes are unsent.
	 * While it is set, they stay on the kernel path. Default 0: no limit.
	 */
	RDMAFD_OPT_UNSENT_LOWAT = 20,
	/* As SO_MAX_PACING_RATE, in bytes a second. Default 0: no limit. */
	RDMAFD_OPT_PACING_RATE = 21,
	/*
	 * How long a holder's write may wait for its next read or poll, which then
	 * saves it the kick; at most 100 ms. Default 0: every write leaves at once.
	 */
	RDMAFD_OPT_LAZY_KICK = 22,
	/*
	 * How long the peer may be silent while there is nothing to send, as TCP's
	 * keepalive times add up to. Default 0: the keepalive time and the peer
	 * timeout. If only the first has been changed, a probe has 15 s.
	 */
	RDMAFD_OPT_IDLE_TIMEOUT = 23,
	/* As SO_OOBINLINE: 1 leaves the peer's urgent byte in the stream. */
	RDMAFD_OPT_URGENT_INLINE = 24,
	/*
	 * As TCP_CORK: 1 holds written bytes back until there are 8 KiB of them,
	 * 200 ms have passed, or it is set to 0.
	 */
	RDMAFD_OPT_CORK = 25,
	/*
	 * How many bytes a connection that allows TCP carries there, both ways
	 * together, before it asks for a link; less than 4 GiB. With 0, connect
	 * waits for the link. Default unset: the server's value, or else 1 MiB,
	 * of which each call that moves a byte counts as 4 KiB at least.
	 */
	RDMAFD_OPT_SWITCH_AFTER = 26,
};

/**
 * struct rdmafd_option - sets or gets an option
 * @name: enum rdmafd_option_name; an unknown one is ENOPROTOOPT
 * @reserved: zero
 * @value: in for set, out for get
 */
struct rdmafd_option {
	__u32 name;
	__u32 reserved;
	__aligned_u64 value;
};

/*
 * The value of TCP_ULP that upgrades a TCP socket in place; see docs/socket.md.
 * EISCONN if the socket is connected or connecting, EINVAL if it is of another
 * network namespace, and EPERM if the module's parameters rule it out.
 */
#define RDMAFD_ULP		"rdmafd"

/*
 * The level of an upgraded socket's own options. Each RDMAFD_OPT_* is one, with
 * a __u64 for its value. One that has been set no longer follows the socket
 * option that it resembles.
 */
#define RDMAFD_SOL		0x5244

enum rdmafd_socket_option {
	/* Get only: a struct rdmafd_status, or as much of it as there is room for. */
	RDMAFD_SO_STATUS = 256,
	/* Set only: an array of struct rdmafd_subnet, as in struct rdmafd_allow. */
	RDMAFD_SO_ALLOW = 257,
	/*
	 * Set only: an array of up to 1024 struct rdmafd_rule. Unless it is empty,
	 * connect and listen set RDMAFD_OPT_TRANSPORTS from the first rule that
	 * matches, or to both transports if none does.
	 */
	RDMAFD_SO_RULES = 258,
	/* Set only: a __u64, 1 if IP_TOS and IPV6_TCLASS set RDMAFD_OPT_TRAFFIC_CLASS. */
	RDMAFD_SO_PROGRAM_TOS = 259,
	/*
	 * Get only: a __u64, the mark for this socket's present options, rules and
	 * allowed clients. It lasts while the socket is open or a process bears it,
	 * and until the module is unloaded, which one that requires RDMA prevents.
	 * A user may have 256, and then gets ENOBUFS.
	 */
	RDMAFD_SO_MARK = 260,
};

/*
 * A process bears a mark as the soft value of its RLIMIT_LOCKS, which its
 * descendants inherit. The module upgrades its TCP sockets as they connect or
 * listen, with the mark's settings. A mark that it does not know means TCP.
 */
#define RDMAFD_MARK_TAG		0x5244
/* The default settings. Every mark has the tag in its top 16 bits. */
#define RDMAFD_MARK_DEFAULT	0x5244000000000000ULL

/**
 * struct rdmafd_rule - chooses transports by the server's address
 * @subnet: all zero for every address of both families
 * @first_port: in host byte order
 * @last_port: not less than @first_port
 * @transports: RDMAFD_TRANSPORT_*; at least one
 */
struct rdmafd_rule {
	struct rdmafd_subnet subnet;
	__u16 first_port;
	__u16 last_port;
	__u32 transports;
};

/* @data points to @length of the caller's own struct iovec. */
#define RDMAFD_IO_VECTOR	(1U << 0)
/*
 * This continues a call that has moved bytes. Whatever would have ended it with
 * an error ends it with EAGAIN, and raises no signal and clears no error.
 */
#define RDMAFD_IO_PARTIAL	(1U << 1)

/**
 * struct rdmafd_io - send(2) or recv(2) on the kernel path
 * @data: points to the bytes
 * @length: their number
 * @msg_flags: MSG_DONTWAIT, MSG_NOSIGNAL, MSG_MORE, MSG_EOR, MSG_PEEK,
 *	MSG_WAITALL, MSG_TRUNC, MSG_OOB; any other is EOPNOTSUPP
 * @flags: RDMAFD_IO_VECTOR, RDMAFD_IO_PARTIAL
 * @waited: as in struct rdmafd_wait, but in only
 */
struct rdmafd_io {
	__aligned_u64 data;
	__aligned_u64 length;
	__u32 msg_flags;
	__u32 flags;
	__aligned_u64 waited;
};

enum rdmafd_direction {
	RDMAFD_SEND = 0,
	RDMAFD_RECEIVE = 1,
};

/**
 * struct rdmafd_lane - one direction of a holder's control page
 * @lease: the epoch in the high half, the cursor in the low half. The holder
 *	advances the cursor by compare-and-swap; epoch 0 means no lease
 * @reserving: the holder sets it while the send ring has bytes that exist
 *	nowhere else, and the kernel then keeps the ring's contents
 * @framed_from: in the send lane, the holder's latest run of frames starts here
 * @framed_to: and ends here
 * @limit: the cursor may advance this far
 * @kick_at: a holder whose cursor passes this calls RDMAFD_IOC_KICK
 * @polled: in the receive lane, not zero while a poller moves @limit, so that a
 *	blocking reader may watch that for up to 20 ms in place of RDMAFD_IOC_WAIT
 * @frame_limit: a frame that is posted, or read, must end by here
 * @frame_kick_at: a write that has left in a frame needs no kick up to here
 * @next_slot: in the receive lane, the first slot of the inbox that the kernel
 *	has not taken, counted from its first modulo 2^32
 * @watch: for how many microseconds a blocking reader may watch the inbox
 *
 * The fields that speak of frames mean something only under a lease with an inbox.
 * Positions are the low 32 bits of stream offsets and compare modulo 2^32. The
 * byte at offset N is at N modulo the ring's size.
 */
struct rdmafd_lane {
	__aligned_u64 lease;
	__u32 reserving;
	__u32 framed_from;
	__u32 framed_to;
	__u8 holder_reserved[108];
	__u32 limit;
	__u32 kick_at;
	__u32 polled;
	__u32 frame_limit;
	__u32 frame_kick_at;
	__u32 next_slot;
	__u32 watch;
	__u8 kernel_reserved[100];
};

/*
 * A holder that kicks after a write with MSG_MORE passes this, ORed with the
 * send lane's position, as the argument of RDMAFD_IOC_KICK.
 */
#define RDMAFD_KICK_MORE	(1U << 31)

/* The start of the control page, indexed by enum rdmafd_direction. */
struct rdmafd_control {
	struct rdmafd_lane lanes[2];
};

/**
 * struct rdmafd_attach - makes the caller's file table a holder
 * @fd: the descriptor that this ioctl is made on
 * @flags: zero
 * @holder: out: never 0, and never used again on any connection
 * @send_offset: out: mmap(2) offset of the control page and the send ring;
 *	map it shared, readable and writable
 * @receive_offset: out: mmap(2) offset of the receive ring; map it shared and
 *	read-only
 * @send_length: out: length of the first mapping
 * @receive_length: out: length of the second
 * @send_ring: out: where the send ring starts in the first mapping
 * @reserved: zero
 */
struct rdmafd_attach {
	__s32 fd;
	__u32 flags;
	__aligned_u64 holder;
	__aligned_u64 send_offset;
	__aligned_u64 receive_offset;
	__u32 send_length;
	__u32 receive_length;
	__u32 send_ring;
	__u32 reserved;
};

/* The holder can post frames, or read them, so the direction may get an inbox. */
#define RDMAFD_LEASE_DIRECT	(1U << 0)

/**
 * struct rdmafd_lease - asks for the fast path in one direction
 * @holder: from RDMAFD_IOC_ATTACH
 * @direction: enum rdmafd_direction
 * @flags: RDMAFD_LEASE_DIRECT
 * @offset: out: the stream offset of the cursor
 * @epoch: out
 * @ring_size: out: a power of two
 */
struct rdmafd_lease {
	__aligned_u64 holder;
	__u32 direction;
	__u32 flags;
	__aligned_u64 offset;
	__u32 epoch;
	__u32 ring_size;
};

/**
 * struct rdmafd_route - how datagrams get to a link's peer
 * @device: as ibv_get_device_index(3) gives it
 * @port: the device's port
 * @gid: the peer's, if @is_global
 * @flow_label: this and the rest are as in struct ibv_ah_attr and ibv_qp_attr
 * @lid: the peer's
 * @pkey_index: of the partition
 * @gid_index: of this end's GID
 * @hop_limit: if @is_global
 * @traffic_class: if @is_global
 * @service_level: sl
 * @path_bits: src_path_bits
 * @rate: static_rate
 * @is_global: 0 or 1
 * @reserved: zero
 */
struct rdmafd_route {
	__u32 device;
	__u32 port;
	__u8 gid[16];
	__u32 flow_label;
	__u16 lid;
	__u16 pkey_index;
	__u8 gid_index;
	__u8 hop_limit;
	__u8 traffic_class;
	__u8 service_level;
	__u8 path_bits;
	__u8 rate;
	__u8 is_global;
	__u8 reserved;
};

/**
 * struct rdmafd_inbox - the inbox of a lease that has RDMAFD_LEASE_DIRECT
 * @holder: the lease's holder
 * @direction: enum rdmafd_direction
 * @flags: zero
 * @nonce: out: what each frame starts with
 * @slots: out, to receive: where the slots start in the receive mapping
 * @qp_number: out, to send: the datagram queue pair to post frames to
 * @qkey: out, to send: its queue key
 * @reserved: out: zero
 * @route: out, to send
 *
 * It is ENOENT if there is none. An inbox that comes or goes ends the lease with
 * RDMAFD_WAIT_RESIZED, so ask once after each grant.
 */
struct rdmafd_inbox {
	__aligned_u64 holder;
	__u32 direction;
	__u32 flags;
	__aligned_u64 nonce;
	__u32 slots;
	__u32 qp_number;
	__u32 qkey;
	__u32 reserved;
	struct rdmafd_route route;
};

/* Flags of RDMAFD_IOC_WAIT and RDMAFD_IOC_WAIT_SENT. */
#define RDMAFD_WAIT_DONTWAIT	(1U << 0)
/* The call has moved bytes already: a signal gives EINTR and never a restart. */
#define RDMAFD_WAIT_PARTIAL	(1U << 1)

/* What RDMAFD_IOC_WAIT returns. */
enum rdmafd_wait_result {
	/* The lane has what was asked for. */
	RDMAFD_WAIT_READY = 0,
	/* The stream ended or failed; a call on the kernel path tells which. */
	RDMAFD_WAIT_ENDED = 1,
	/* The ring or the inbox changed; ask for the lease again at once. */
	RDMAFD_WAIT_RESIZED = 2,
	/* The lease is gone for another reason. */
	RDMAFD_WAIT_REVOKED = 3,
};

/**
 * struct rdmafd_wait - waits on a lane, and revokes nothing but to resize
 * @holder: the lease's holder
 * @direction: enum rdmafd_direction
 * @flags: RDMAFD_WAIT_DONTWAIT, RDMAFD_WAIT_PARTIAL
 * @bytes: to send: how many the caller has left. The wait ends with room for
 *	all of them, or for at least 4096. To receive: zero
 * @waited: in and out: microseconds of the timeout that the caller has used.
 *	Start a call with zero, and pass the result to its next wait
 */
struct rdmafd_wait {
	__aligned_u64 holder;
	__u32 direction;
	__u32 flags;
	__aligned_u64 bytes;
	__aligned_u64 waited;
};

/**
 * struct rdmafd_consume - takes peeked bytes after a revocation
 * @holder: the holder that peeked, or 0 after MSG_PEEK on the kernel path
 * @offset: the stream offset of the first; ESTALE if anyone has read past it
 * @length: their number
 * @flags: zero
 */
struct rdmafd_consume {
	__aligned_u64 holder;
	__aligned_u64 offset;
	__u32 length;
	__u32 flags;
};

/* Why a direction last left the fast path. */
enum rdmafd_cause {
	RDMAFD_CAUSE_NONE = 0,
	RDMAFD_CAUSE_READ = 1,
	RDMAFD_CAUSE_WRITE = 2,
	/* splice(2) or sendfile(2) */
	RDMAFD_CAUSE_SPLICE = 3,
	RDMAFD_CAUSE_FSTAT = 4,
	/* The holder closed a descriptor of the connection, or exited. */
	RDMAFD_CAUSE_CLOSE = 5,
	RDMAFD_CAUSE_EXPORT = 6,
	RDMAFD_CAUSE_SHUTDOWN = 7,
	/* A send from a registered buffer */
	RDMAFD_CAUSE_BUFFER = 8,
	/* The connection failed, or the holder's control page made no sense. */
	RDMAFD_CAUSE_ERROR = 9,
	/* Never reported: a direction stays on the fast path while its ring changes size. */
	RDMAFD_CAUSE_RESIZE = 10,
	/* The causes that RDMAFD_IOC_MIGRATE accepts: */
	RDMAFD_CAUSE_REQUEST = 16,
	RDMAFD_CAUSE_DUP = 17,
	RDMAFD_CAUSE_FORK = 18,
	RDMAFD_CAUSE_PASS = 19,
};

/**
 * struct rdmafd_buffer - pins memory for sending, or lets it go
 * @address: readable memory, private or shared; zero to unregister
 * @length: at most 1 GiB; zero to unregister
 * @handle: out of register, into unregister; good on this connection only
 * @flags: zero
 */
struct rdmafd_buffer {
	__aligned_u64 address;
	__aligned_u64 length;
	__u32 handle;
	__u32 flags;
};

/**
 * struct rdmafd_send_buffer - sends from a registered buffer, without a copy
 * @handle: an unknown one is ENOENT
 * @msg_flags: MSG_DONTWAIT, MSG_NOSIGNAL
 * @offset: into the buffer
 * @length: ERANGE if it passes the buffer's end
 * @end: out: the stream offset that follows the bytes taken
 */
struct rdmafd_send_buffer {
	__u32 handle;
	__u32 msg_flags;
	__aligned_u64 offset;
	__aligned_u64 length;
	__aligned_u64 end;
};

/**
 * struct rdmafd_wait_sent - waits until memory may be reused
 * @end: returns once every byte before this stream offset has left
 * @flags: RDMAFD_WAIT_DONTWAIT, RDMAFD_WAIT_PARTIAL
 * @reserved: zero
 */
struct rdmafd_wait_sent {
	__aligned_u64 end;
	__u32 flags;
	__u32 reserved;
};

#define RDMAFD_TOKEN_SIZE	64

/**
 * struct rdmafd_export - makes a token for a connection or a listener
 * @lifetime: in microseconds, at most an hour; 0 means a minute
 * @uid: who may import it; RDMAFD_UNSET means the caller's effective user
 * @flags: zero
 * @token: out: printable, and padded with NUL
 */
struct rdmafd_export {
	__aligned_u64 lifetime;
	__u32 uid;
	__u32 flags;
	char token[RDMAFD_TOKEN_SIZE];
};

/**
 * struct rdmafd_token - spends a token, or revokes it
 * @token: EINVAL if malformed; ENOKEY if wrong, spent, expired or foreign
 * @flags: for import, RDMAFD_CLOEXEC
 * @reserved: zero
 */
struct rdmafd_token {
	char token[RDMAFD_TOKEN_SIZE];
	__u32 flags;
	__u32 reserved;
};

enum rdmafd_state {
	RDMAFD_STATE_IDLE = 0,
	RDMAFD_STATE_BOUND = 1,
	RDMAFD_STATE_LISTENING = 2,
	RDMAFD_STATE_CONNECTING = 3,
	RDMAFD_STATE_CONNECTED = 4,
	/* The peer has closed; what it sent can still be read. */
	RDMAFD_STATE_CLOSED = 5,
	RDMAFD_STATE_FAILED = 6,
	/* TCP carries the connection; the failure says why. */
	RDMAFD_STATE_TCP = 7,
};

/* What keeps an endpoint alive. With none, it is a record of a recent failure. */
#define RDMAFD_HELD_FILE	(1U << 0)	/* an open file, perhaps a token's */
#define RDMAFD_HELD_TOKEN	(1U << 1)
#define RDMAFD_HELD_BACKLOG	(1U << 2)
#define RDMAFD_HELD_CLOSING	(1U << 3)

enum rdmafd_path {
	RDMAFD_PATH_KERNEL = 0,
	RDMAFD_PATH_FAST = 1,
	/* The fast path, with small writes going ahead in frames. */
	RDMAFD_PATH_DIRECT = 2,
};

/* Whether a direction has an inbox for the direct path, or else why it last had none. */
enum rdmafd_direct {
	/* No holder has asked for one, or it has not made enough small writes. */
	RDMAFD_DIRECT_OFF = 0,
	/* No frame has reached it yet. */
	RDMAFD_DIRECT_STARTING = 1,
	RDMAFD_DIRECT_ON = 2,
	/* The reader has not asked for the direct path. */
	RDMAFD_DIRECT_UNWANTED = 3,
	/* The link is iWARP's, or the reader's device has bounce buffers. */
	RDMAFD_DIRECT_UNFIT_DEVICE = 4,
	/* The reader's host lacks the memory or a queue pair. */
	RDMAFD_DIRECT_RESOURCES = 5,
	/* No frame has arrived for a second, or the direction has ended. */
	RDMAFD_DIRECT_UNUSED = 6,
};

/* What a direction is waiting for. */
enum rdmafd_waiting {
	RDMAFD_WAITING_NOTHING = 0,
	/* Bytes have arrived that no process here has read. */
	RDMAFD_WAITING_READER = 1,
	/* The peer's ring is full: its reader is slow or stopped. */
	RDMAFD_WAITING_CREDIT = 2,
	/* Requests are in flight; for long, if the link is dead. */
	RDMAFD_WAITING_NETWORK = 3,
	RDMAFD_WAITING_HANDSHAKE = 4,
	/*
	 * The stream has lost its link, and is suspended until it has another. The
	 * status's failure says how, and the direction's idle time since when.
	 */
	RDMAFD_WAITING_RESUME = 5,
};

/* Why RDMA ended, or was not used. */
enum rdmafd_failure {
	RDMAFD_FAILURE_NONE = 0,
	/* The code is an enum rdma_cm_event_type, the detail its status. */
	RDMAFD_FAILURE_CM_EVENT = 1,
	/* The code is an enum ib_wc_status. */
	RDMAFD_FAILURE_COMPLETION = 2,
	/* The peer broke the protocol. */
	RDMAFD_FAILURE_PROTOCOL = 3,
	RDMAFD_FAILURE_PEER_RESET = 4,
	RDMAFD_FAILURE_TIMEOUT = 5,
	/* A call in this kernel failed; the code is its errno. */
	RDMAFD_FAILURE_LOCAL = 6,
	/* An rdmafd peer refused; the code is the reason in docs/protocol.md. */
	RDMAFD_FAILURE_REJECTED = 7,
	/* No RDMA device has the address, or the route to the peer. */
	RDMAFD_FAILURE_NO_DEVICE = 8,
	RDMAFD_FAILURE_LOOPBACK = 9,
	/* RDMAFD_OPT_TRANSPORTS ruled RDMA out. */
	RDMAFD_FAILURE_DISABLED = 11,
	/* A holder's control page made no sense. */
	RDMAFD_FAILURE_CONTROL_PAGE = 12,
	/* RDMA would bypass a guard of the socket; the code is an enum rdmafd_guard. */
	RDMAFD_FAILURE_GUARDED = 13,
	/* RDMAFD_IOC_KILL has reset it. */
	RDMAFD_FAILURE_KILLED = 14,
	/* The client's handshake did not offer RDMA. */
	RDMAFD_FAILURE_TCP_CLIENT = 15,
	/* The module's "drain" parameter is set, so it makes no new connections. */
	RDMAFD_FAILURE_DRAINING = 16,
	/* The device lacks fast registration (IB_DEVICE_MEM_MGT_EXTENSIONS). */
	RDMAFD_FAILURE_UNFIT_DEVICE = 17,
	/* The device's queue pair 1 is in error, so it can make no connection. */
	RDMAFD_FAILURE_BROKEN_DEVICE = 18,
	/* The server's handshake did not answer the offer of RDMA. */
	RDMAFD_FAILURE_TCP_SERVER = 19,
	/* The connection has not carried enough yet; see RDMAFD_OPT_SWITCH_AFTER. */
	RDMAFD_FAILURE_NOT_YET = 20,
	/* It has been idle, and has given up its link. */
	RDMAFD_FAILURE_IDLE = 21,
	/* The program has made a call that only TCP can serve, such as shutdown. */
	RDMAFD_FAILURE_NEEDS_TCP = 22,
	/* RDMA would use another interface than TCP does, and the two are not paired. */
	RDMAFD_FAILURE_OTHER_NETWORK = 23,
	/* The reader did not take what TCP had brought, so the switch could not end. */
	RDMAFD_FAILURE_SLOW_READER = 24,
	/* The peer has gone back to TCP. */
	RDMAFD_FAILURE_PEER_LEFT = 25,
	/* A rule of the host's policy keeps it on TCP. */
	RDMAFD_FAILURE_HOST_RULE = 26,
	/* The host's policy allows none of the transports that the program does. */
	RDMAFD_FAILURE_FORBIDDEN = 27,
};

/* Checks that TCP makes on a socket's packets, and that RDMA cannot make. */
enum rdmafd_guard {
	/* A socket filter */
	RDMAFD_GUARD_FILTER = 1,
	/* IP_MINTTL or IPV6_MINHOPCOUNT */
	RDMAFD_GUARD_HOP_LIMIT = 2,
	/* A key of TCP_MD5SIG or of TCP-AO */
	RDMAFD_GUARD_SIGNATURE = 3,
	/* An IPsec policy of the socket, or one that protects its packets */
	RDMAFD_GUARD_IPSEC = 4,
	/* TCP_REPAIR */
	RDMAFD_GUARD_REPAIR = 5,
};

/**
 * struct rdmafd_direction_status - one direction of a stream
 * @cursor: bytes that applications here have written, or read
 * @wire: bytes posted to the device, or arrived from the peer
 * @acknowledged: bytes known to have left, or returned to the peer as credit
 * @fast_bytes: the part of @cursor that moved under a lease
 * @kernel_bytes: the rest
 * @migrations: times that it left the fast path
 * @idle: microseconds since it last made progress
 * @credit: bytes that the sender may yet put in the receiver's ring
 * @ring_size: the size of the ring now
 * @in_flight: work requests not known to be complete (send only)
 * @path: enum rdmafd_path
 * @cause: enum rdmafd_cause
 * @waiting: enum rdmafd_waiting
 * @holder_pid: the lease's holder, if the caller may see it; otherwise 0
 * @shut: 1 once the stream has been ended in this direction
 * @rtt: the smoothed round-trip time in microseconds; 0 if none was measured (send only)
 * @rtt_variation: its mean deviation (send only)
 * @transport: the RDMAFD_TRANSPORT_* that the next byte takes; 0 without a connection
 * @direct: enum rdmafd_direct
 * @transport_age: microseconds since it took that transport
 * @reserved: zero
 */
struct rdmafd_direction_status {
	__aligned_u64 cursor;
	__aligned_u64 wire;
	__aligned_u64 acknowledged;
	__aligned_u64 fast_bytes;
	__aligned_u64 kernel_bytes;
	__aligned_u64 migrations;
	__aligned_u64 idle;
	__u32 credit;
	__u32 ring_size;
	__u32 in_flight;
	__u32 path;
	__u32 cause;
	__u32 waiting;
	__s32 holder_pid;
	__u32 shut;
	__u32 rtt;
	__u32 rtt_variation;
	__u32 transport;
	__u32 direct;
	__aligned_u64 transport_age;
	__aligned_u64 reserved[2];
};

/**
 * struct rdmafd_counters - work done, by one connection or by all
 * @sent_bytes: stream bytes posted to an RDMA device
 * @received_bytes: stream bytes that arrived from one
 * @fast_bytes: bytes written or read under a lease
 * @kernel_bytes: bytes written or read on the kernel path
 * @copied_bytes: the part of @kernel_bytes that the kernel copied
 * @migrations: in both directions
 * @work_requests: posted to the send queue
 * @completions: of sends and of receives
 * @interrupts: completion events from the device
 * @wakeups: times that a sleeping or polling process was woken
 * @connections: times that a connection got a link, resumes aside
 * @fallbacks: of RDMAFD_EVENT_FALLBACK
 * @rejections: of RDMAFD_EVENT_REJECTION
 * @protocol_errors: connections reset because the peer broke the protocol
 * @resumes: times that a stream went on over a new link
 * @warm_connections: the part of @connections that needed no new link
 * @tcp_bytes: bytes given to TCP by connections that could switch to RDMA
 * @direct_bytes: the part of @received_bytes that came first in frames
 * @reserved: zero
 */
struct rdmafd_counters {
	__aligned_u64 sent_bytes;
	__aligned_u64 received_bytes;
	__aligned_u64 fast_bytes;
	__aligned_u64 kernel_bytes;
	__aligned_u64 copied_bytes;
	__aligned_u64 migrations;
	__aligned_u64 work_requests;
	__aligned_u64 completions;
	__aligned_u64 interrupts;
	__aligned_u64 wakeups;
	__aligned_u64 connections;
	__aligned_u64 fallbacks;
	__aligned_u64 rejections;
	__aligned_u64 protocol_errors;
	__aligned_u64 resumes;
	__aligned_u64 warm_connections;
	__aligned_u64 tcp_bytes;
	__aligned_u64 direct_bytes;
	__aligned_u64 reserved[6];
};

/**
 * struct rdmafd_status - an endpoint, as it is now; all out
 * @id: its inode number; /proc/PID/fd links read "rdmafd:[ID]" or "socket:[ID]"
 * @state: enum rdmafd_state
 * @held: RDMAFD_HELD_*
 * @flags: RDMAFD_UPGRADED
 * @family: AF_INET or AF_INET6
 * @uid: the user it is charged to
 * @transports: RDMAFD_TRANSPORT_* that a listener serves; for a connection,
 *	RDMA while it has a link or requires one, and otherwise TCP
 * @local: its address
 * @peer: its peer's
 * @device: the RDMA device's name, or empty
 * @port: the device's port
 * @qp_number: as "lqpn" in `rdma resource show qp`; 0 without a queue pair
 * @queued: connections waiting for accept
 * @backlog: how many may
 * @error: the errno that it failed with; looking clears nothing
 * @failure: enum rdmafd_failure
 * @failure_code: see enum rdmafd_failure
 * @failure_detail: see enum rdmafd_failure
 * @memory: bytes of rings and buffers that it holds, registered ones aside
 * @registered: bytes pinned by registered buffers
 * @directions: indexed by enum rdmafd_direction
 * @counters: its own
 */
struct rdmafd_status {
	__aligned_u64 id;
	__u32 state;
	__u32 held;
	__u32 flags;
	__u32 family;
	__u32 uid;
	__u32 transports;
	struct rdmafd_address local;
	struct rdmafd_address peer;
	char device[64];
	__u32 port;
	__u32 qp_number;
	__u32 queued;
	__u32 backlog;
	__u32 error;
	__u32 failure;
	__u32 failure_code;
	__s32 failure_detail;
	__aligned_u64 memory;
	__aligned_u64 registered;
	struct rdmafd_direction_status directions[2];
	struct rdmafd_counters counters;
};

/**
 * struct rdmafd_list - lists the endpoints of the caller's network namespace
 * @entries: points to room for @capacity of struct rdmafd_status
 * @cursor: 0 at first; the kernel updates it for the next call
 * @capacity: the call returns how many it wrote, and 0 at the end
 * @entry_size: sizeof(struct rdmafd_status)
 * @flags: zero
 * @reserved: zero
 */
struct rdmafd_list {
	__aligned_u64 entries;
	__aligned_u64 cursor;
	__u32 capacity;
	__u32 entry_size;
	__u32 flags;
	__u32 reserved;
};

/* RDMAFD_IOC_EVENTS and RDMAFD_IOC_REASONS */
#define RDMAFD_FEATURE_EVENTS	(1U << 8)
/* RDMAFD_IOC_KILL */
#define RDMAFD_FEATURE_KILL	(1U << 9)
/* RDMAFD_IOC_POLL and RDMAFD_OPT_LAZY_KICK */
#define RDMAFD_FEATURE_POLLER	(1U << 10)
/* TCP sockets can be upgraded in place. */
#define RDMAFD_FEATURE_SOCKET	(1U << 11)

/**
 * struct rdmafd_info - the module; all out
 * @abi_version: RDMAFD_ABI_VERSION; it grows when an ioctl or a structure changes
 * @transports: RDMAFD_TRANSPORT_RDMA is missing while the module drains
 * @features: RDMAFD_FEATURE_*
 * @memory_used: bytes charged to the caller's user
 * @memory_limit: the most that can be
 * @pinned: bytes of that user's registered buffers
 * @totals: since the module was loaded; zero outside the first user namespace
 */
struct rdmafd_info {
	__u32 abi_version;
	__u32 transports;
	__aligned_u64 features;
	__aligned_u64 memory_used;
	__aligned_u64 memory_limit;
	__aligned_u64 pinned;
	struct rdmafd_counters totals;
};

/* Why a request is refused: the code of RDMAFD_FAILURE_REJECTED. */
enum rdmafd_refusal {
	RDMAFD_REFUSAL_MALFORMED = 1,
	RDMAFD_REFUSAL_VERSION = 2,
	RDMAFD_REFUSAL_BUSY = 3,
	RDMAFD_REFUSAL_FORBIDDEN = 4,
	RDMAFD_REFUSAL_RESOURCES = 5,
	/* The request was for a connection that is not there. */
	RDMAFD_REFUSAL_UNKNOWN_STREAM = 6,
};

enum rdmafd_event_kind {
	/* A connection that this end made has got a link. */
	RDMAFD_EVENT_CONNECT = 1,
	/* A connection that a program here has accepted has a link. */
	RDMAFD_EVENT_ACCEPT = 2,
	/*
	 * TCP carries a connection, since RDMA cannot or has failed. For a client
	 * that is accepted as a plain socket, the id is the listener's.
	 */
	RDMAFD_EVENT_FALLBACK = 3,
	/* A handshake failed with nothing to fall back on, or a connection broke. */
	RDMAFD_EVENT_FAILURE = 4,
	/* This end has refused a client, or its request for a link. */
	RDMAFD_EVENT_REJECTION = 5,
	/* The last descriptor of an RDMA connection has been closed. */
	RDMAFD_EVENT_CLOSE = 6,
	/* A connection has lost its link, for the reason given, and waits for another. */
	RDMAFD_EVENT_SUSPEND = 7,
	/* It goes on over a new link. */
	RDMAFD_EVENT_RESUME = 8,
	/* It has gone back to TCP with no fault, for the reason given. */
	RDMAFD_EVENT_RETURN = 9,
};

/**
 * struct rdmafd_event - something that has happened to a connection; all out
 * @time: microseconds of CLOCK_REALTIME
 * @id: as in struct rdmafd_status
 * @written: bytes that applications here had written by then
 * @received: bytes that had arrived by then
 * @kind: enum rdmafd_event_kind
 * @uid: the user that the endpoint is charged to
 * @pid: the process that connected, accepted or listened; 0 unless the caller
 *	is in its pid namespace or in the first one
 * @error: for RDMAFD_EVENT_FAILURE, the errno
 * @failure: enum rdmafd_failure
 * @failure_code: see enum rdmafd_failure
 * @failure_detail: see enum rdmafd_failure
 * @reserved: zero
 * @local: this end's address; an IPv4 address is never mapped
 * @peer: the peer's
 * @process: that process's name, padded with NUL; it may have any other bytes
 */
struct rdmafd_event {
	__aligned_u64 time;
	__aligned_u64 id;
	__aligned_u64 written;
	__aligned_u64 received;
	__u32 kind;
	__u32 uid;
	__s32 pid;
	__u32 error;
	__u32 failure;
	__u32 failure_code;
	__s32 failure_detail;
	__u32 reserved;
	struct rdmafd_address local;
	struct rdmafd_address peer;
	__u8 process[16];
};

/* Wait until there is at least one event to return. */
#define RDMAFD_EVENTS_WAIT	(1U << 0)

/**
 * struct rdmafd_events - reads the recent events of the caller's network
 *	namespace, oldest first: its effective user's, or with CAP_NET_ADMIN all
 * @entries: points to room for @capacity of struct rdmafd_event
 * @cursor: 0 at first; the kernel updates it for the next call
 * @capacity: the call returns how many it wrote, and 0 at the end
 * @entry_size: sizeof(struct rdmafd_event)
 * @flags: RDMAFD_EVENTS_WAIT
 * @reserved: zero
 * @missed: out: 0, or if the call has passed over events that were pushed out
 *	and may have been the caller's, the cursor of the last of them
 */
struct rdmafd_events {
	__aligned_u64 entries;
	__aligned_u64 cursor;
	__u32 capacity;
	__u32 entry_size;
	__u32 flags;
	__u32 reserved;
	__aligned_u64 missed;
};

/**
 * struct rdmafd_reasons - totals since the module was loaded; all out, and zero
 *	outside the first user namespace
 * @fallbacks: of RDMAFD_EVENT_FALLBACK, indexed by enum rdmafd_failure
 * @failures: of RDMAFD_EVENT_FAILURE, indexed by enum rdmafd_failure
 * @rejections: of refused requests, indexed by enum rdmafd_refusal
 * @limit_hits: times that a user was refused something for being at a limit
 */
struct rdmafd_reasons {
	__aligned_u64 fallbacks[32];
	__aligned_u64 failures[32];
	__aligned_u64 rejections[16];
	__aligned_u64 limit_hits;
};

/**
 * struct rdmafd_kill - resets a connection, whichever transport carries it
 * @id: ENOENT unless the caller's network namespace has it; EPERM unless it is
 *	charged to the caller's effective user or the caller has CAP_NET_ADMIN;
 *	ENOTCONN unless it is connected or connecting
 * @flags: zero
 * @reserved: zero
 *
 * Its holders get ECONNABORTED, and the peer gets ECONNRESET.
 */
struct rdmafd_kill {
	__aligned_u64 id;
	__u32 flags;
	__u32 reserved;
};

/* What has answered RDMAFD_IOC_PROBE. */
enum rdmafd_probe_answer {
	/* Nothing of ours; the failure says what happened. */
	RDMAFD_PROBE_NONE = 0,
	/* The peer's host, which has no module at the port for links. */
	RDMAFD_PROBE_CLOSED = 1,
	/* The peer's module. */
	RDMAFD_PROBE_MODULE = 2,
};

/**
 * struct rdmafd_probe - asks over RDMA whether a host takes requests for links
 * @local: the address to ask from; its port is ignored
 * @peer: of the same family; its port is ignored
 * @timeout: in microseconds; more than 0, and at most 10 minutes
 * @flags: zero
 * @reserved: zero
 * @answer: out: enum rdmafd_probe_answer
 * @failure: out: enum rdmafd_failure; a probe makes no link, so it always has one
 * @failure_code: out: see enum rdmafd_failure
 * @failure_detail: out: see enum rdmafd_failure
 *
 * No TCP handshake comes first for a firewall to judge, so the call takes
 * CAP_NET_ADMIN over the caller's network namespace (EPERM).
 */
struct rdmafd_probe {
	struct rdmafd_address local;
	struct rdmafd_address peer;
	__aligned_u64 timeout;
	__u32 flags;
	__u32 reserved;
	__u32 answer;
	__u32 failure;
	__u32 failure_code;
	__s32 failure_detail;
};

/**
 * struct rdmafd_poll - lends the calling thread to its file table's holders
 * @idle: microseconds without work after which a stream is given back; with none
 *	left the thread sleeps. 0 means 10 ms
 * @flags: zero
 * @reserved: zero
 *
 * The thread sends what they commit and takes in what arrives, so that they need
 * no system call. The call fails with EBUSY if the file table has a poller, and
 * otherwise returns only with EINTR.
 */
struct rdmafd_poll {
	__aligned_u64 idle;
	__u32 flags;
	__u32 reserved;
};

enum rdmafd_scope_kind {
	RDMAFD_SCOPE_ALL = 0,
	RDMAFD_SCOPE_NETWORK = 1,
	RDMAFD_SCOPE_CGROUP = 2,
};

/**
 * struct rdmafd_scope - says whether the TCP sockets of a place are upgraded unasked
 * @kind: enum rdmafd_scope_kind
 * @enabled: 0 or 1
 * @net_cookie: for RDMAFD_SCOPE_NETWORK, its SO_NETNS_COOKIE; otherwise zero
 * @cgroup: for RDMAFD_SCOPE_CGROUP, a path from the root of the cgroup v2 tree,
 *	which need not exist and stands for all below it too; padded with NUL
 *
 * A socket is where it was made. The deepest cgroup decides, then the network
 * namespace, and then RDMAFD_SCOPE_ALL. Of two that are the same, the later does.
 */
struct rdmafd_scope {
	__u32 kind;
	__u32 enabled;
	__aligned_u64 net_cookie;
	__u8 cgroup[496];
};

/**
 * struct rdmafd_array - a list in the caller's memory
 * @entries: points to the first
 * @count: their number
 * @entry_size: the size of one; it is not looked at if @count is 0
 */
struct rdmafd_array {
	__aligned_u64 entries;
	__u32 count;
	__u32 entry_size;
};

#define RDMAFD_MAX_SCOPES	1024
#define RDMAFD_MAX_RULES	1024
#define RDMAFD_MAX_CLIENTS	256
#define RDMAFD_MAX_DEFAULTS	32
#define RDMAFD_MAX_PAIRS_TEXT	2048

/**
 * struct rdmafd_policy - the host's policy
 * @scopes: of struct rdmafd_scope
 * @rules: of struct rdmafd_rule. The first that matches a connection's server
 *	limits its transports, however its socket was upgraded; none matches loopback
 * @clients: of struct rdmafd_subnet: those to which listeners may offer RDMA, if not all
 * @defaults: of struct rdmafd_option, for new endpoints: SEND_RING, RECEIVE_RING,
 *	CONNECT_TIMEOUT, TRAFFIC_CLASS, BUSY_POLL, FALLBACK_TIMEOUT or SWITCH_AFTER
 * @pairs: of bytes, without a NUL: the module parameter's text, or empty
 * @user_memory_mb: the module parameter, or RDMAFD_UNSET
 * @max_closing: likewise
 * @warm_links: likewise
 * @flags: zero
 *
 * Both calls need CAP_NET_ADMIN in the first user namespace, and CAP_SYS_ADMIN too
 * outside the first network namespace. SET_POLICY replaces the whole policy, or
 * fails and changes nothing. Connections that exist are left as they are. A
 * parameter that the policy no longer sets gets its old value back.
 * GET_POLICY fills the room that each @count gives, and sets it to the full number.
 */
struct rdmafd_policy {
	struct rdmafd_array scopes;
	struct rdmafd_array rules;
	struct rdmafd_array clients;
	struct rdmafd_array defaults;
	struct rdmafd_array pairs;
	__u32 user_memory_mb;
	__u32 max_closing;
	__u32 warm_links;
	__u32 flags;
};

#define RDMAFD_IOC_TYPE		0xD7

/* An enum, so that binding generators see the values. */
enum rdmafd_ioctl {
	/*
	 * On RDMAFD_DEVICE. CREATE and IMPORT return a descriptor. CREATE also
	 * works on an endpoint's file, so that a server needs no device to accept.
	 */
	RDMAFD_IOC_INFO		= _IOR(RDMAFD_IOC_TYPE, 0x00, struct rdmafd_info),
	RDMAFD_IOC_CREATE	= _IOW(RDMAFD_IOC_TYPE, 0x01, struct rdmafd_create),
	RDMAFD_IOC_IMPORT	= _IOW(RDMAFD_IOC_TYPE, 0x02, struct rdmafd_token),
	RDMAFD_IOC_REVOKE	= _IOW(RDMAFD_IOC_TYPE, 0x03, struct rdmafd_token),
	RDMAFD_IOC_LIST		= _IOWR(RDMAFD_IOC_TYPE, 0x04, struct rdmafd_list),
	RDMAFD_IOC_PROBE	= _IOWR(RDMAFD_IOC_TYPE, 0x07, struct rdmafd_probe),
	RDMAFD_IOC_EVENTS	= _IOWR(RDMAFD_IOC_TYPE, 0x08, struct rdmafd_events),
	RDMAFD_IOC_REASONS	= _IOR(RDMAFD_IOC_TYPE, 0x09, struct rdmafd_reasons),
	RDMAFD_IOC_KILL		= _IOW(RDMAFD_IOC_TYPE, 0x0a, struct rdmafd_kill),
	RDMAFD_IOC_POLL		= _IOW(RDMAFD_IOC_TYPE, 0x0b, struct rdmafd_poll),
	RDMAFD_IOC_SET_POLICY	= _IOW(RDMAFD_IOC_TYPE, 0x50, struct rdmafd_policy),
	RDMAFD_IOC_GET_POLICY	= _IOWR(RDMAFD_IOC_TYPE, 0x51, struct rdmafd_policy),

	/*
	 * The rest are made on an endpoint: on its file or, but for EXPORT and
	 * SOCKET, on an upgraded socket.
	 *
	 * SOCKET returns a new close-on-exec descriptor for the file's socket, which
	 * takes the file's O_NONBLOCK. Bind, listen, connect and accept on that.
	 * The argument is 0.
	 */
	RDMAFD_IOC_SOCKET	= _IO(RDMAFD_IOC_TYPE, 0x40),
	/* The argument is SHUT_RD, SHUT_WR or SHUT_RDWR. */
	RDMAFD_IOC_SHUTDOWN	= _IO(RDMAFD_IOC_TYPE, 0x14),
	RDMAFD_IOC_LOCAL	= _IOR(RDMAFD_IOC_TYPE, 0x15, struct rdmafd_address),
	RDMAFD_IOC_PEER		= _IOR(RDMAFD_IOC_TYPE, 0x16, struct rdmafd_address),
	RDMAFD_IOC_SET_OPTION	= _IOW(RDMAFD_IOC_TYPE, 0x17, struct rdmafd_option),
	RDMAFD_IOC_GET_OPTION	= _IOWR(RDMAFD_IOC_TYPE, 0x18, struct rdmafd_option),
	RDMAFD_IOC_ALLOW	= _IOW(RDMAFD_IOC_TYPE, 0x19, struct rdmafd_allow),
	/* These return the number of bytes. */
	RDMAFD_IOC_SEND		= _IOW(RDMAFD_IOC_TYPE, 0x1a, struct rdmafd_io),
	RDMAFD_IOC_RECEIVE	= _IOW(RDMAFD_IOC_TYPE, 0x1b, struct rdmafd_io),
	RDMAFD_IOC_STATUS	= _IOR(RDMAFD_IOC_TYPE, 0x1c, struct rdmafd_status),
	RDMAFD_IOC_EXPORT	= _IOWR(RDMAFD_IOC_TYPE, 0x1d, struct rdmafd_export),

	/* The fast path */
	RDMAFD_IOC_ATTACH	= _IOWR(RDMAFD_IOC_TYPE, 0x20, struct rdmafd_attach),
	RDMAFD_IOC_LEASE	= _IOWR(RDMAFD_IOC_TYPE, 0x21, struct rdmafd_lease),
	/* The argument is 0, or see RDMAFD_KICK_MORE. */
	RDMAFD_IOC_KICK		= _IO(RDMAFD_IOC_TYPE, 0x22),
	RDMAFD_IOC_WAIT		= _IOWR(RDMAFD_IOC_TYPE, 0x23, struct rdmafd_wait),
	RDMAFD_IOC_CONSUME	= _IOW(RDMAFD_IOC_TYPE, 0x24, struct rdmafd_consume),
	/* Revokes both leases. The argument is an enum rdmafd_cause. */
	RDMAFD_IOC_MIGRATE	= _IO(RDMAFD_IOC_TYPE, 0x25),
	RDMAFD_IOC_INBOX	= _IOWR(RDMAFD_IOC_TYPE, 0x26, struct rdmafd_inbox),

	/* Registered buffers. SEND_BUFFER returns the number of bytes taken. */
	RDMAFD_IOC_REGISTER	= _IOWR(RDMAFD_IOC_TYPE, 0x30, struct rdmafd_buffer),
	RDMAFD_IOC_UNREGISTER	= _IOW(RDMAFD_IOC_TYPE, 0x31, struct rdmafd_buffer),
	RDMAFD_IOC_SEND_BUFFER	= _IOWR(RDMAFD_IOC_TYPE, 0x32, struct rdmafd_send_buffer),
	RDMAFD_IOC_WAIT_SENT	= _IOW(RDMAFD_IOC_TYPE, 0x33, struct rdmafd_wait_sent),
};

#endif /* _UAPI_RDMAFD_H */
