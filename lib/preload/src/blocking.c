// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * The calls that may block on a socket, which are cancellation points.
 *
 * pthread_cancel, and siglongjmp from a handler, leave a blocked call without
 * returning. Neither may cross a Rust frame or strand a lock, so the core never
 * blocks: it describes the system call and returns, and finish() makes it.
 */
#include "shim.h"

#include <limits.h>
#include <sys/uio.h>
#include <time.h>

FORWARD(read)
FORWARD(readv)
FORWARD(recv)
FORWARD(recvfrom)
FORWARD(recvmsg)
FORWARD(recvmmsg)
FORWARD(write)
FORWARD(writev)
FORWARD(send)
FORWARD(sendto)
FORWARD(sendmsg)
FORWARD(sendmmsg)
FORWARD(accept)
FORWARD(accept4)
FORWARD(connect)
FORWARD(syscall)

static long block(const struct shim_call *call)
{
	const long *argument = call->arguments;
	bool cancellable = !__libc_single_threaded;
	int saved = errno, type;
	long result;

	/* The C library does not count ioctl as a cancellation point. */
	if (cancellable)
		pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, &type);
	result = next_syscall()(call->number, argument[0], argument[1], argument[2]);
	if (cancellable)
		pthread_setcanceltype(type, NULL);
	if (result < 0)
		result = -errno;
	errno = saved;
	return result;
}

static inline long finish(struct shim_call *call, long result, long (*resume)(struct shim_call *, long))
{
	while (result == SHIM_BLOCK)
		result = resume(call, block(call));
	return result;
}

static inline long deliver(long result)
{
	if (result >= 0)
		return result;
	errno = -result;
	return -1;
}

/* Runs one of the core's operations to its end. */
#define RUN(start, resume, ...)                                         \
	({                                                              \
		struct shim_call call;                                  \
		cancellation_point();                                   \
		finish(&call, start(&call, __VA_ARGS__), resume);       \
	})
#define SEND(...) RUN(shim_send, shim_transfer_resume, __VA_ARGS__)
#define RECEIVE(...) RUN(shim_receive, shim_transfer_resume, __VA_ARGS__)
#define MESSAGE(...) RUN(shim_message, shim_message_resume, __VA_ARGS__)
#define ACCEPT(...) RUN(shim_accept, shim_accept_resume, __VA_ARGS__)
#define CONNECT(...) RUN(shim_connect, shim_connect_resume, __VA_ARGS__)

/* A vfork child sees its parent's table of descriptors, which is not about its own. */
static inline bool table_is_ours(void)
{
	return __builtin_expect(!shim_vforker, 1) || !shim_in_vfork_child();
}

/* The body of a call that works on any file, an endpoint included. */
#define FILE_CALL(ours, theirs)                                 \
	long result = table_is_ours() ? (ours) : SHIM_PASS;     \
	return result == SHIM_PASS ? (theirs) : deliver(result)

/*
 * The body of a call that needs a socket. If the kernel says that the
 * descriptor is none, it may be an endpoint that the shim has not met, and
 * @ours runs again with "refused" set.
 */
#define SOCKET_CALL(ours, theirs)                               \
	bool refused = false;                                   \
	long result = table_is_ours() ? (ours) : SHIM_PASS;     \
	if (result != SHIM_PASS)                                \
		return deliver(result);                         \
	int saved = errno;                                      \
	result = (theirs);                                      \
	if (result >= 0 || errno != ENOTSOCK)                   \
		return result;                                  \
	errno = saved;                                          \
	refused = true;                                         \
	result = (ours);                                        \
	return deliver(result == SHIM_PASS ? -ENOTSOCK : result)

static inline int socket_call(bool refused)
{
	return SHIM_SOCKET_CALL | (refused ? SHIM_REFUSED : 0);
}

ssize_t read(int fd, void *data, size_t length)
{
	FILE_CALL(RECEIVE(fd, data, length, 0, 0), next_read()(fd, data, length));
}

ssize_t readv(int fd, const struct iovec *parts, int count)
{
	FILE_CALL(RECEIVE(fd, (void *)parts, count, 0, SHIM_VECTOR),
		  next_readv()(fd, parts, count));
}

ssize_t write(int fd, const void *data, size_t length)
{
	FILE_CALL(SEND(fd, data, length, 0, 0), next_write()(fd, data, length));
}

ssize_t writev(int fd, const struct iovec *parts, int count)
{
	FILE_CALL(SEND(fd, parts, count, 0, SHIM_VECTOR), next_writev()(fd, parts, count));
}

ssize_t recv(int fd, void *data, size_t length, int flags)
{
	SOCKET_CALL(RECEIVE(fd, data, length, flags, socket_call(refused)),
		    next_recv()(fd, data, length, flags));
}

ssize_t send(int fd, const void *data, size_t length, int flags)
{
	SOCKET_CALL(SEND(fd, data, length, flags, socket_call(refused)),
		    next_send()(fd, data, length, flags));
}
ALIAS(__send, send);

static long receive_from(int fd, void *data, size_t length, int flags, struct sockaddr *peer,
			 socklen_t *peer_length, bool refused)
{
	long result = RECEIVE(fd, data, length, flags, socket_call(refused));

	if (result >= 0 && peer) {
		if (!shim_plausible(peer_length, sizeof(*peer_length)))
			return -EFAULT;
		*peer_length = 0;
	}
	return result;
}

ssize_t recvfrom(int fd, void *data, size_t length, int flags, struct sockaddr *peer,
		 socklen_t *peer_length)
{
	SOCKET_CALL(receive_from(fd, data, length, flags, peer, peer_length, refused),
		    next_recvfrom()(fd, data, length, flags, peer, peer_length));
}

/* A stream ignores the address, unless MSG_FASTOPEN asks it to connect first. */
static long send_to(int fd, const void *data, size_t length, int flags, const struct sockaddr *peer,
		    socklen_t peer_length, int how)
{
	if (flags & MSG_FASTOPEN) {
		long result = CONNECT(fd, peer, peer_length, how & SHIM_REFUSED);

		if (result < 0)
			return result;
	}
	return SEND(fd, data, length, flags & ~MSG_FASTOPEN, how);
}

ssize_t sendto(int fd, const void *data, size_t length, int flags, const struct sockaddr *peer,
	       socklen_t peer_length)
{
	SOCKET_CALL(send_to(fd, data, length, flags, peer, peer_length, socket_call(refused)),
		    next_sendto()(fd, data, length, flags, peer, peer_length));
}

/* Returns 0 if @fd is an endpoint and the header at @message can be read. */
static long check_message(int fd, const struct msghdr *message, bool refused)
{
	if (!shim_claims(fd, refused))
		return SHIM_PASS;
	if (!shim_plausible(message, sizeof(*message)))
		return -EFAULT;
	return message->msg_iovlen > IOV_MAX ? -EMSGSIZE : 0;
}

static long receive_message(int fd, struct msghdr *message, int flags, bool refused)
{
	long result = check_message(fd, message, refused);

	if (result < 0)
		return result;
	/* If TCP carries the connection, it has more to report than bytes. */
	if (message->msg_controllen || flags & (MSG_OOB | MSG_ERRQUEUE)) {
		result = MESSAGE(fd, message, flags, false);
		if (result >= 0) {
			if (message->msg_name)
				message->msg_namelen = 0;
			message->msg_flags |= flags & MSG_CMSG_CLOEXEC;
		}
		if (result != -ENOTSOCK)
			return result;
	}
	result = RECEIVE(fd, message->msg_iov, message->msg_iovlen, flags,
			 socket_call(refused) | SHIM_VECTOR);
	if (result >= 0) {
		size_t room = message->msg_controllen;

		if (message->msg_name)
			message->msg_namelen = 0;
		message->msg_controllen = 0;
		message->msg_flags = flags & (MSG_CMSG_CLOEXEC | (result ? MSG_OOB : 0));
		shim_add_control(fd, message, room, result > 0);
	}
	return result;
}

static long send_message(int fd, const struct msghdr *message, int flags, bool refused)
{
	long result = check_message(fd, message, refused);

	if (result < 0)
		return result;
	if (message->msg_controllen && !(flags & MSG_FASTOPEN)) {
		result = MESSAGE(fd, (struct msghdr *)message, flags, true);
		if (result != -ENOTSOCK)
			return result;
	}
	return send_to(fd, message->msg_iov, message->msg_iovlen, flags, message->msg_name,
		       message->msg_namelen, socket_call(refused) | SHIM_VECTOR);
}

static ssize_t forward_recvmsg(int fd, struct msghdr *message, int flags)
{
	ssize_t result = next_recvmsg()(fd, message, flags);

	if (result >= 0 && message->msg_controllen)
		shim_message_received(message);
	return result;
}

static ssize_t forward_sendmsg(int fd, const struct msghdr *message, int flags)
{
	ssize_t result = next_sendmsg()(fd, message, flags);

	if (result >= 0 && message->msg_controllen)
		shim_message_sent(message);
	return result;
}

ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
	SOCKET_CALL(receive_message(fd, message, flags, refused), forward_recvmsg(fd, message, flags));
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	SOCKET_CALL(send_message(fd, message, flags, refused), forward_sendmsg(fd, message, flags));
}

enum { NANOSECONDS = 1000000000 };

/* Takes the time since @last off @left, and returns whether any remains. */
static bool count_down(struct timespec *left, struct timespec *last)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	left->tv_sec -= now.tv_sec - last->tv_sec;
	left->tv_nsec -= now.tv_nsec - last->tv_nsec;
	*last = now;
	if (left->tv_nsec < 0) {
		left->tv_nsec += NANOSECONDS;
		left->tv_sec--;
	} else if (left->tv_nsec >= NANOSECONDS) {
		left->tv_nsec -= NANOSECONDS;
		left->tv_sec++;
	}
	if (left->tv_sec < 0)
		*left = (struct timespec){ 0, 0 };
	return left->tv_sec || left->tv_nsec;
}

/* As in the kernel, the time limit is looked at only between messages. */
static long receive_messages(int fd, struct mmsghdr *messages, unsigned int count, int flags,
			     struct timespec *limit, bool refused)
{
	struct timespec last;
	unsigned int done = 0;

	if (!shim_claims(fd, refused))
		return SHIM_PASS;
	if (limit) {
		if (!shim_plausible(limit, sizeof(*limit)))
			return -EFAULT;
		if (limit->tv_sec < 0 || limit->tv_nsec < 0 || limit->tv_nsec >= NANOSECONDS)
			return -EINVAL;
		clock_gettime(CLOCK_MONOTONIC, &last);
	}
	while (done < count) {
		long result = receive_message(fd, &messages[done].msg_hdr, flags & ~MSG_WAITFORONE,
					      refused);

		if (result < 0)
			return done ? (long)done : result;
		messages[done++].msg_len = result;
		if (flags & MSG_WAITFORONE)
			flags |= MSG_DONTWAIT;
		if (limit && !count_down(limit, &last))
			break;
	}
	return done;
}

static long send_messages(int fd, struct mmsghdr *messages, unsigned int count, int flags,
			  bool refused)
{
	unsigned int done = 0;

	if (!shim_claims(fd, refused))
		return SHIM_PASS;
	while (done < count && done < IOV_MAX) {
		const struct msghdr *message = &messages[done].msg_hdr;
		long result = send_message(fd, message, flags, refused);

		if (result < 0)
			return done ? (long)done : result;
		messages[done++].msg_len = result;
		/* The next message must not follow one that was cut short. */
		for (size_t i = 0; i < message->msg_iovlen; i++)
			result -= message->msg_iov[i].iov_len;
		if (result)
			break;
	}
	return done;
}

static int forward_recvmmsg(int fd, struct mmsghdr *messages, unsigned int count, int flags,
			    struct timespec *limit)
{
	int result = next_recvmmsg()(fd, messages, count, flags, limit);

	messages_received(messages, result);
	return result;
}

int recvmmsg(int fd, struct mmsghdr *messages, unsigned int count, int flags, struct timespec *limit)
{
	SOCKET_CALL(receive_messages(fd, messages, count, flags, limit, refused),
		    forward_recvmmsg(fd, messages, count, flags, limit));
}

int sendmmsg(int fd, struct mmsghdr *messages, unsigned int count, int flags)
{
	SOCKET_CALL(send_messages(fd, messages, count, flags, refused),
		    next_sendmmsg()(fd, messages, count, flags));
}

/* The forms that _FORTIFY_SOURCE calls, with the size of the buffer. */
_Noreturn void __chk_fail(void);

ssize_t __read_chk(int fd, void *data, size_t length, size_t size)
{
	if (length > size)
		__chk_fail();
	return read(fd, data, length);
}

ssize_t __recv_chk(int fd, void *data, size_t length, size_t size, int flags)
{
	if (length > size)
		__chk_fail();
	return recv(fd, data, length, flags);
}

ssize_t __recvfrom_chk(int fd, void *data, size_t length, size_t size, int flags,
		       struct sockaddr *peer, socklen_t *peer_length)
{
	if (length > size)
		__chk_fail();
	return recvfrom(fd, data, length, flags, peer, peer_length);
}

/* Passes on the result of an accept on a plain socket. */
static int accepted(int fd)
{
	shim_opened(fd);
	return fd;
}

int accept(int fd, struct sockaddr *peer, socklen_t *length)
{
	SOCKET_CALL(ACCEPT(fd, peer, length, 0, refused), accepted(next_accept()(fd, peer, length)));
}

int accept4(int fd, struct sockaddr *peer, socklen_t *length, int flags)
{
	SOCKET_CALL(ACCEPT(fd, peer, length, flags, refused),
		    accepted(next_accept4()(fd, peer, length, flags)));
}

int connect(int fd, const struct sockaddr *peer, socklen_t length)
{
	SOCKET_CALL(CONNECT(fd, peer, length, refused), next_connect()(fd, peer, length));
}
ALIAS(__connect, connect);
