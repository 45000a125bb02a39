// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * A pre-forking echo server: prefork [PORT [WORKERS]]
 *
 * The parent listens and forks. Each connection goes to one worker, which
 * serves it on the fast path. A worker that dies is replaced.
 */
#include <errno.h>
#include <librdmafd.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static void fail(const char *what)
{
	fprintf(stderr, "prefork: %s: %s\n", what, rdmafd_error());
	exit(1);
}

static void echo(int fd)
{
	char buffer[65536];
	ssize_t length;

	while ((length = rdmafd_recv(fd, buffer, sizeof(buffer), 0)) > 0) {
		for (ssize_t sent, done = 0; done < length; done += sent) {
			sent = rdmafd_send(fd, buffer + done, length - done, MSG_NOSIGNAL);
			if (sent < 0)
				return;
		}
	}
}

static void start_worker(int listener)
{
	pid_t parent = getpid(), child = fork();

	if (child < 0)
		fail("fork");
	if (child > 0)
		return;
	prctl(PR_SET_PDEATHSIG, SIGTERM);
	while (getppid() == parent) {
		int fd = rdmafd_accept(listener, NULL, NULL, 0);

		if (fd >= 0) {
			echo(fd);
			rdmafd_close(fd);
		} else if (errno != ECONNABORTED && errno != EINTR) {
			fail("accept");
		}
	}
	exit(0);
}

int main(int argc, char **argv)
{
	int listener, status, workers = argc > 2 ? atoi(argv[2]) : 4;

	if (argc > 3 || workers < 1) {
		fputs("usage: prefork [PORT [WORKERS]]\n", stderr);
		return 2;
	}
	listener = rdmafd_listen_on(NULL, argc > 1 ? argv[1] : "7471", 0);
	if (listener < 0)
		fail("listen");
	while (workers--)
		start_worker(listener);
	/* A worker that exits has reported an error, which another would meet too. */
	while (wait(&status) > 0 && WIFSIGNALED(status))
		start_worker(listener);
	return 1;
}
