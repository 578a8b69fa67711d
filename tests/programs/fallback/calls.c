/* calls [SCENE [PORT]]: makes system calls that a careless tracer would disturb, and checks them.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/io_uring.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/sem.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition)                                                                           \
	((condition) ? (void)0 : (fprintf(stderr, "%d: %s: %m\n", __LINE__, #condition), exit(1)))

#define SIZE (4 << 20)
#define ROUNDS 2
#define UNSUPPORTED 77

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
	for (int i = 0; i < 40; i++) {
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

	while (!child && usleep(2000) == 0 && kill(parent, signal) == 0)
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
	CHECK(wait_for_nothing(20) == 0 && now_ms() - start >= 20);
	CHECK(sigtimedwait(&none, NULL, &(struct timespec){ 0, 20000000 }) < 0 && errno == EAGAIN);
	CHECK(now_ms() - start >= 40);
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
	for (int i = 0; i < 500; i++)
		raise(SIGRTMIN);
	CHECK(handled == 500);
	child = pester(SIGRTMIN, 0);
	CHECK(wait_for_nothing(-1) < 0 && errno == EINTR && handled > 500);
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
	CHECK(usleep(10000) == 0 && read(alive[0], &byte, 1) < 0);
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

	for (int i = 0; i < 30; i++)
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

/* Takes in that much, more slowly than it comes, and checks it against `data`. */
static pid_t drain(int ends[2], int rounds, ssize_t size)
{
	pid_t child;

	CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
	CHECK(setsockopt(ends[0], SOL_SOCKET, SO_SNDBUF, &(int){ 1 << 14 }, sizeof(int)) == 0);
	child = fork();
	for (int i = 0; !child && i < rounds; i++) {
		struct iovec parts[] = { { copy, 999 }, { copy + 999, size - 999 } };

		CHECK(recvmsg(ends[1], &(struct msghdr){ .msg_iov = parts, 2 }, MSG_WAITALL) ==
		      size);
		CHECK(memcmp(data, copy, size) == 0);
	}
	if (!child)
		_exit(0);
	close(ends[1]);
	return child;
}

static void await_success(pid_t child)
{
	int status;

	CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void splices(void)
{
	int file = memfd_create("from", 0), other = memfd_create("to", 0), ends[2], through[2];
	pid_t noise = pester(SIGWINCH, 0), child;
	const int piped = 1 << 19;

	CHECK(getrandom(data, SIZE, 0) == SIZE && write(file, data, SIZE) == SIZE);
	child = drain(ends, ROUNDS / 2, SIZE);
	for (int i = 0; i < ROUNDS / 2; i++) {
		CHECK(sendfile(ends[0], file, &(off_t){ 0 }, 2 * SIZE) == SIZE);
		CHECK(copy_file_range(file, &(off64_t){ 0 }, other, &(off64_t){ 0 }, SIZE, 0) ==
		      SIZE);
	}
	await_success(child);
	CHECK(pipe(through) == 0 && fcntl(through[0], F_SETPIPE_SZ, piped) == piped);
	child = drain(ends, 2 * ROUNDS, piped);
	for (int i = 0; i < 2 * ROUNDS; i++) {
		CHECK(sendfile(through[1], file, &(off_t){ 0 }, SIZE) == piped);
		CHECK(splice(through[0], NULL, ends[0], NULL, SIZE, 0) == piped);
	}
	await_success(child);
	end(noise);
}

static void batches(void)
{
	enum {
		COUNT = 400
	};
	static struct mmsghdr messages[COUNT];
	static struct iovec parts[COUNT];
	static int numbers[COUNT];
	pid_t noise = pester(SIGWINCH, 0), child;
	int ends[2];

	CHECK(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) == 0);
	for (int i = 0; i < COUNT; i++) {
		numbers[i] = i;
		parts[i] = (struct iovec){ &numbers[i], sizeof(int) };
		messages[i].msg_hdr = (struct msghdr){ .msg_iov = &parts[i], 1 };
	}
	child = fork();
	for (int i = 0; !child && i < 10 * ROUNDS; i++)
		CHECK(sendmmsg(ends[0], messages, COUNT, 0) == COUNT);
	if (!child)
		_exit(0);
	for (int i = 0; i < 10 * ROUNDS; i++) {
		memset(numbers, 0, sizeof(numbers));
		CHECK(recvmmsg(ends[1], messages, COUNT, 0, NULL) == COUNT);
		for (int j = 0; j < COUNT; j++)
			CHECK(numbers[j] == j);
	}
	await_success(child);
	end(noise);
}

static int open_terminal(int *master, cc_t least, cc_t tenths)
{
	struct termios settings;
	int terminal;

	*master = posix_openpt(O_RDWR | O_NOCTTY);
	CHECK(*master >= 0 && unlockpt(*master) == 0);
	terminal = open(ptsname(*master), O_RDWR | O_NOCTTY);
	CHECK(tcgetattr(terminal, &settings) == 0);
	cfmakeraw(&settings);
	settings.c_cc[VMIN] = least;
	settings.c_cc[VTIME] = tenths;
	CHECK(tcsetattr(terminal, TCSANOW, &settings) == 0);
	return terminal;
}

static pid_t trickle(int fd, int count)
{
	pid_t child = fork();

	for (int i = 0; !child && i < count; i++)
		CHECK(usleep(1500) == 0 && write(fd, "", 1) == 1);
	if (!child)
		_exit(0);
	return child;
}

/* Reads that wait for a number of bytes. */
static void thresholds(void)
{
	int master, terminal = open_terminal(&master, 10, 0), ends[2];
	pid_t noise = pester(SIGWINCH, 0), child = trickle(master, 10);

	CHECK(read(terminal, copy, 100) == 10);
	await_success(child);
	CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
	CHECK(setsockopt(ends[0], SOL_SOCKET, SO_RCVLOWAT, &(int){ 10 }, sizeof(int)) == 0);
	child = trickle(ends[1], 10);
	CHECK(read(ends[0], copy, 100) == 10);
	await_success(child);
	end(noise);
}

/* As in ignored(), none of these would end if each signal began its timeout anew. */
static void timeouts(void)
{
	const struct timeval timeout = { 0, 30000 };
	int master, terminal = open_terminal(&master, 0, 1), ends[2];
	int semaphore = semget(IPC_PRIVATE, 1, 0600);
	pid_t noise = pester(SIGWINCH, 0);
	double start = now_ms();

	CHECK(semtimedop(semaphore, &(struct sembuf){ 0, -1 }, 1,
			 &(struct timespec){ 0, 30000000 }) < 0 &&
	      errno == EAGAIN);
	semctl(semaphore, 0, IPC_RMID);
	CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
	CHECK(setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)) == 0);
	CHECK(setsockopt(ends[0], SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout)) == 0);
	CHECK(recv(ends[0], copy, 1, 0) < 0 && errno == EAGAIN);
	CHECK(write(ends[1], data, 5) == 5 && recv(ends[0], copy, 9, MSG_WAITALL) == 5);
	CHECK(write(ends[0], data, SIZE) > 0);
	CHECK(write(ends[0], data, SIZE) < 0 && errno == EAGAIN);
	CHECK(read(terminal, copy, 1) == 0);
	/* The last five count in the kernel's ticks, of which there are at least 100 a second. */
	CHECK(now_ms() - start >= 5 * 30 + 100 - 5 * 10);
	end(noise);
}

static int timer_in(long ns)
{
	int timer = timerfd_create(CLOCK_MONOTONIC, 0);

	CHECK(timerfd_settime(timer, 0, &(struct itimerspec){ .it_value.tv_nsec = ns }, NULL) == 0);
	return timer;
}

static void aio(void)
{
	struct iocb polls[3], *list[] = { &polls[0], &polls[1], &polls[2] };
	pid_t noise = pester(SIGWINCH, 0);
	struct io_event events[3];
	aio_context_t context = 0;

	CHECK(syscall(SYS_io_setup, 3, &context) == 0);
	for (int i = 0; i < 3; i++)
		polls[i] = (struct iocb){ .aio_data = 1 << i,
					  .aio_lio_opcode = IOCB_CMD_POLL,
					  .aio_fildes = timer_in(1 + i * 10000000),
					  .aio_buf = POLLIN };
	CHECK(syscall(SYS_io_submit, context, 3, list) == 3);
	CHECK(syscall(SYS_io_getevents, context, 3, 3, events, NULL) == 3);
	CHECK((events[0].data | events[1].data | events[2].data) == 7);
	end(noise);
}

struct ring {
	int fd;
	struct io_uring_sqe *entries;
	volatile unsigned *submitted, *taken, *completed;
};

static struct ring ring_new(void)
{
	struct io_uring_params params = { 0 };
	int fd = (int)syscall(SYS_io_uring_setup, 2, &params), both = PROT_READ | PROT_WRITE;
	char *memory;

	if (fd < 0)
		exit(UNSUPPORTED);
	memory = mmap(NULL, 4096, both, MAP_SHARED, fd, IORING_OFF_SQ_RING);
	((unsigned *)(memory + params.sq_off.array))[1] = 1;
	return (struct ring){ .fd = fd,
			      .entries = mmap(NULL, 4096, both, MAP_SHARED, fd, IORING_OFF_SQES),
			      .submitted = (unsigned *)(memory + params.sq_off.tail),
			      .taken = (unsigned *)(memory + params.cq_off.head),
			      .completed = (unsigned *)(memory + params.cq_off.tail) };
}

static int ring_poll_timer(struct ring *ring, long ns)
{
	int timer = timer_in(ns);

	ring->entries[(*ring->submitted)++ % 2] = (struct io_uring_sqe){
		.opcode = IORING_OP_POLL_ADD, .fd = timer, .poll_events = POLLIN
	};
	return timer;
}

static long ring_enter(const struct ring *ring, int submit, int await, long timeout_ns)
{
	struct __kernel_timespec timeout = { 0, timeout_ns };
	struct io_uring_getevents_arg more = { .ts = timeout_ns ? (uintptr_t)&timeout : 0 };

	return syscall(SYS_io_uring_enter, ring->fd, submit, await,
		       IORING_ENTER_GETEVENTS | IORING_ENTER_EXT_ARG, &more, sizeof(more));
}

static void io_uring(void)
{
	struct ring ring = ring_new();
	pid_t noise = pester(SIGWINCH, 0);
	double start;

	for (int i = 0; i < 80; i++) {
		int soon = ring_poll_timer(&ring, 1), late = ring_poll_timer(&ring, 300000);

		if (i % 2)
			CHECK(ring_enter(&ring, 2, 2, 0) == 2);
		else
			CHECK(ring_enter(&ring, 2, 0, 0) == 2 && ring_enter(&ring, 0, 2, 0) == 0);
		CHECK(*ring.completed == *ring.taken + 2);
		*ring.taken += 2;
		close(soon);
		close(late);
	}
	start = now_ms();
	CHECK(ring_enter(&ring, 0, 1, 30000000) < 0 && errno == ETIME);
	ring_poll_timer(&ring, 0); /* it never fires */
	CHECK(ring_enter(&ring, 1, 1, 30000000) == 1 && now_ms() - start >= 60);
	end(noise);
}

/* Linux 6.1 undoes all that it has allocated if it is interrupted. */
static void allocate(void)
{
	for (int i = 0; i < 2; i++) {
		pid_t noise = i ? pester(SIGWINCH, 0) : 0;
		int file = memfd_create("room", 0);

		errno = posix_fallocate(file, 0, 32 << 20);
		CHECK(errno == 0);
		close(file);
		if (noise)
			end(noise);
	}
}

/* A serial port's driver sends a break from the start each time, and gives EINTR. */
static void send_break(const char *port)
{
	int fd = open(port, O_RDWR | O_NOCTTY | O_NONBLOCK);
	pid_t noise = pester(SIGWINCH, 0);
	sigset_t mask;

	CHECK(tcsendbreak(fd, 30) == 0);
	end(noise);
	CHECK(sigprocmask(SIG_BLOCK, NULL, &mask) == 0 && !sigismember(&mask, SIGWINCH));
	/* From now on, it is followed from call to call. */
	for (int i = 0; i < 300; i++)
		CHECK(isatty(fd));
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*play)(void);
	} scenes[] = { { "waits", waits },	   { "ignored", ignored },
		       { "caught", caught },	   { "stopped", stopped },
		       { "transfers", transfers }, { "splices", splices },
		       { "batches", batches },	   { "thresholds", thresholds },
		       { "timeouts", timeouts },   { "aio", aio },
		       { "allocate", allocate },   { "io_uring", io_uring } };

	if (argc > 2)
		send_break(argv[2]);
	for (size_t i = 0; i < sizeof(scenes) / sizeof(*scenes); i++)
		if (argc < 2 || strcmp(argv[1], scenes[i].name) == 0)
			scenes[i].play();
	return 0;
}
