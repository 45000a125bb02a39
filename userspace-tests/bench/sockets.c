// SPDX-License-Identifier: MIT OR Apache-2.0
/* Connections through plain libc calls, so that any socket layer can be preloaded, or librdmafd. */
#include "sockbench.h"

#include <librdmafd.h>
#include <netinet/tcp.h>

static void set_buffer(int fd, int option)
{
	socklen_t length = sizeof(int);
	int granted;

	must(setsockopt(fd, SOL_SOCKET, option, &buffer_size, length), "setsockopt");
	must(getsockopt(fd, SOL_SOCKET, option, &granted, &length), "getsockopt");
	if (granted / 2 < buffer_size)
		errx(1, "raise net.core.rmem_max and net.core.wmem_max to %d", buffer_size);
}

static int new_socket(void)
{
	if (api != LIBC)
		return must(rdmafd_socket(AF_INET, 0), "rdmafd_socket");

	int fd = must(socket(AF_INET, SOCK_STREAM, 0), "socket");

	if (buffer_size) {
		set_buffer(fd, SO_SNDBUF);
		set_buffer(fd, SO_RCVBUF);
	}
	return fd;
}

static int no_delay(int fd)
{
	if (api == LIBC)
		must(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)),
		     "TCP_NODELAY");
	return fd;
}

int listen_at_address(void)
{
	const struct sockaddr *at = (void *)&address;
	int fd = new_socket();

	if (api == LIBC) {
		must(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)),
		     "SO_REUSEADDR");
		must(bind(fd, at, sizeof(address)), "bind");
		must(listen(fd, 128), "listen");
	} else {
		must(rdmafd_bind(fd, at, sizeof(address)), "bind");
		must(rdmafd_listen(fd, 128), "listen");
	}
	return fd;
}

int accept_from(int listener)
{
	return no_delay(must(api == LIBC ? accept(listener, NULL, NULL) :
					   rdmafd_accept(listener, NULL, NULL, 0),
			     "accept"));
}

int dial(void)
{
	const struct sockaddr *to = (void *)&address;
	int fd = new_socket();

	must(api == LIBC ? connect(fd, to, sizeof(address)) :
			   rdmafd_connect(fd, to, sizeof(address)),
	     "connect");
	return no_delay(fd);
}

void hang_up(int fd)
{
	must(api >= NATIVE ? rdmafd_close(fd) : close(fd), "close");
}

ssize_t get_some(int fd, void *data, size_t length)
{
	return api >= NATIVE ? rdmafd_recv(fd, data, length, 0) : read(fd, data, length);
}

void put(int fd, const void *data, size_t length)
{
	for (const char *at = data, *end = at + length; at < end;)
		at += must(api >= NATIVE ? rdmafd_send(fd, at, end - at, 0) :
					   write(fd, at, end - at),
			   "write");
}

void exchange(int fd, const void *request, void *reply)
{
	size_t done = 0;

	if (api == FUSED)
		done = must(rdmafd_exchange(fd, request, size, reply, size, 0, NULL), "exchange");
	else
		put(fd, request, size);
	get(fd, (char *)reply + done, size - done);
}
