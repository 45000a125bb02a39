/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* For cases that upgrade their own sockets. The harness gives each server a plain listener. */
#include "changes.h"

static inline int upgrade(int fd) { return setsockopt(fd, IPPROTO_TCP, TCP_ULP, RDMAFD_ULP, sizeof RDMAFD_ULP); }

static inline int upgraded(int flags)
{
	int fd = tcp(flags);
	/* Emulation is too slow for the default timeout. */
	CHECK(!upgrade(fd) && !set_own(fd, RDMAFD_OPT_FALLBACK_TIMEOUT, 20000000));
	CHECK(!set_own(fd, RDMAFD_OPT_SWITCH_AFTER, 0));
	return fd;
}

/* The server's first step, which the client waits for. */
static inline int serve(int listener)
{
	CHECK(!upgrade(listener));
	return tell(), listener;
}

static inline int dial_upgraded(void)
{
	int fd = upgraded(0);
	CHECK(!call(fd));
	return fd;
}

static inline __u64 own_option(int fd, int name)
{
	__u64 value;
	CHECK(!getsockopt(fd, RDMAFD_SOL, name, &value, &(socklen_t){ sizeof value }));
	return value;
}
