// SPDX-License-Identifier: MIT OR Apache-2.0
/* Sends a greeting to the echo server on a host, and prints the reply. */
#include <librdmafd.h>
#include <stdio.h>

int main(int argc, char **argv)
{
	const char greeting[] = "hello over RDMA\n";
	char reply[sizeof(greeting)] = "";
	ssize_t length = sizeof(greeting) - 1;
	int fd = rdmafd_connect_to(argc > 1 ? argv[1] : "192.0.2.2", "7471", 0);

	if (fd < 0 || rdmafd_send(fd, greeting, length, 0) < 0 ||
	    rdmafd_recv(fd, reply, length, MSG_WAITALL) < 0) {
		fprintf(stderr, "client: %s\n", rdmafd_error());
		return 1;
	}
	fputs(reply, stdout);
	return rdmafd_close(fd);
}
