// SPDX-License-Identifier: MIT OR Apache-2.0
/* Echoes what each client sends, one client at a time. */
#include <librdmafd.h>
#include <stdio.h>

int main(void)
{
	int fd, listener = rdmafd_listen_on(NULL, "7471", 0);
	char buffer[65536];
	ssize_t length;

	while (listener >= 0 && (fd = rdmafd_accept(listener, NULL, NULL, 0)) >= 0) {
		while ((length = rdmafd_recv(fd, buffer, sizeof(buffer), 0)) > 0)
			if (rdmafd_send(fd, buffer, length, MSG_NOSIGNAL) != length)
				break;
		rdmafd_close(fd);
	}
	fprintf(stderr, "server: %s\n", rdmafd_error());
	return 1;
}
