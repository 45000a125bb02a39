// SPDX-License-Identifier: MIT OR Apache-2.0
/* Preload this to turn a program's TCP sockets into SMC sockets. */
#define _GNU_SOURCE
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SMCPROTO_SMC, SMCPROTO_SMC6 };

int socket(int family, int type, int protocol)
{
	if ((family == AF_INET || family == AF_INET6) &&
	    (type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC)) == SOCK_STREAM &&
	    (protocol == 0 || protocol == IPPROTO_TCP)) {
		protocol = family == AF_INET ? SMCPROTO_SMC : SMCPROTO_SMC6;
		family = AF_SMC;
	}
	return syscall(SYS_socket, family, type, protocol);
}
