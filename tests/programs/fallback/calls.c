/* calls SCENE: makes system calls that a careless tracer would disturb. It fails if any was. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition)                                                                           \
	((condition) ? (void)0 : (fprintf(stderr, "%d: %s: %m\n", __LINE__, #condition), exit(1)))

#define SIZE (4 << 20)
#define ROUNDS 12

static unsigned char data[SIZE], copy[SIZE];
static volatile sig_atomic_t handled;

static double now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static int wait_for_nothing(int ms)
{
	static int poller;
	struct epoll_event event;

	poller = poller ?: epoll_create1(0);
	return epoll_wait(poller, &event, 1, ms);
}

static void waits(void)
{
	sigset_t none;

	sigemptyset(&none);
	for (int i = 0; i < 200; i++) {
		double start = now_ms();

		CHECK(wait_for_nothing(1) == 0 && now_ms() - start >= 1);
		for (int j = 0; j < 10; j++)
			CHECK(sigtimedwait(&none, NULL, &(struct timespec){ 0, 1000 }) < 0 &&
			      errno == EAGAIN);
	}
}

static pid_t pester(int signal, int then)
{
	pid_t parent = getpid(), child = fork();

	while (!child && usleep(5000) == 0 && kill(parent, signal) == 0)
		if (then && usleep(20000) == 0)
			kill(parent, then);
	if (!child)
		_exit(0);
	return child;
}

static void end(pid_t child)
{
	kill(child, SIGKILL);
	while (waitpid(child, NULL, 0) < 0)
		CHECK(errno == EINTR);
}

/* If each signal began the timeout anew, this would never end. */
static void ignored(void)
{
	pid_t child = pester(SIGWINCH, 0);
	double start = now_ms();
	sigset_t none;

	sigemptyset(&none);
	CHECK(wait_for_nothing(150) == 0 && now_ms() - start >= 150);
	CHECK(sigtimedwait(&none, NULL, &(struct timespec){ 0, 100000000 }) < 0 && errno == EAGAIN);
	CHECK(now_ms() - start >= 250);
	end(child);
}

static void count(int signal)
{
	handled += signal > 0;
}

static void caught(void)
{
	pid_t child;

	signal(SIGRTMIN, count);
	for (int i = 0; i < 2000; i++)
		raise(SIGRTMIN);
	CHECK(handled == 2000);
	child = pester(SIGRTMIN, 0);
	CHECK(wait_for_nothing(-1) < 0 && errno == EINTR && handled > 2000);
	end(child);
}

static void stopped(void)
{
	pid_t child = fork();
	int status, alive[2];
	char byte;

	if (!child) {
		pester(SIGSTOP, SIGCONT);
		_exit(wait_for_nothing(-1) < 0 && errno == EINTR ? 7 : 1);
	}
	CHECK(waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 7);
	CHECK(pipe2(alive, O_NONBLOCK) == 0);
	child = fork();
	if (!child)
		_exit(raise(SIGSTOP) == 0 && write(alive[1], "", 1) == 1 ? 8 : 1);
	CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
	CHECK(usleep(50000) == 0 && read(alive[0], &byte, 1) < 0);
	kill(child, SIGCONT);
	CHECK(waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 8);
}

static void transfers(void)
{
	struct iovec parts[] = { { data, 1000 },
				 { data + 1000, SIZE / 2 },
				 { NULL, 0 },
				 { data + 1000 + SIZE / 2, SIZE / 2 - 1000 } };
	int zero = open("/dev/zero", O_RDONLY), ends[2], status;

	for (int i = 0; i < 200; i++)
		CHECK(read(zero, data, SIZE) == SIZE);
	CHECK(getrandom(data, SIZE, 0) == SIZE);
	CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
	if (!fork()) {
		for (int i = 0; i < 3 * ROUNDS; i++)
			CHECK(recv(ends[1], copy, SIZE, MSG_WAITALL) == SIZE &&
			      !memcmp(data, copy, SIZE));
		_exit(0);
	}
	close(ends[1]);
	for (int i = 0; i < ROUNDS; i++) {
		CHECK(write(ends[0], data, SIZE) == SIZE);
		CHECK(writev(ends[0], parts, 4) == SIZE);
		CHECK(sendmsg(ends[0], &(struct msghdr){ .msg_iov = parts, 4 }, 0) == SIZE);
	}
	CHECK(wait(&status) > 0 && status == 0);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*play)(void);
	} scenes[] = { { "waits", waits },
		       { "ignored", ignored },
		       { "caught", caught },
		       { "stopped", stopped },
		       { "transfers", transfers } };

	for (size_t i = 0; i < sizeof(scenes) / sizeof(*scenes); i++)
		if (argc < 2 || strcmp(argv[1], scenes[i].name) == 0)
			scenes[i].play();
	return 0;
}
