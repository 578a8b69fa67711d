/*
 * Waits in many ways at once, each in a thread that is named for it. Once all are blocked, they
 * stay so for over a second, which is longer than a slice. It prints what it alone knows of them.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#define NAMED __attribute__((noinline, noclone))
#define HOLD_MS 1200
#define CROWD 300
#define check(is_done) ((is_done) ? (void)0 : (perror(#is_done), abort()))

static int gate[2], ready[2];
static pthread_t threads[128];
static atomic_int waiters[64], waiter_count;
static int thread_count;

pthread_mutex_t normal_lock, recursive_lock, checked_lock, adaptive_lock, robust_lock, pi_lock,
	timed_lock, busy_lock, orphan_lock, cond_lock, *shared_lock;
pthread_rwlock_t read_lock, write_lock;
pthread_cond_t condition;
sem_t semaphore;
/* Waited for as a mutex is, and with a live thread's id where its owner would be. */
struct {
	uint32_t word, count, owner, rest[7];
} impostor = { .word = 2 };

static pthread_t joined;
static pid_t named_child;
static int piped[2], selected[2], local[2], path_ends[2], tcp[2], polled[2], mixed[2], crowd[2];
static int listener;
static struct sockaddr_in served;

/* Says that it has what it is to hold, and holds that until the gate opens. */
#define hold() check(write(ready[1], "", 1) == 1 && read(gate[0], (char[1]){}, 1) == 0)

static void await_holder(void)
{
	char byte;

	check(read(ready[0], &byte, 1) == 1);
}

static pthread_t start(void *(*run)(void *))
{
	check(pthread_create(&threads[thread_count], NULL, run, NULL) == 0);
	return threads[thread_count++];
}

static pid_t start_process(const char *name, void *(*run)(void *))
{
	pid_t pid = fork();

	if (!pid) {
		close(gate[1]);
		prctl(PR_SET_NAME, name);
		run(NULL);
		_exit(0);
	}
	await_holder();
	return pid;
}

#define HOLDER(name, take, give)                                                                   \
	NAMED static void *hold_##name(void *unused)                                               \
	{                                                                                          \
		take;                                                                              \
		hold();                                                                            \
		give;                                                                              \
		return unused;                                                                     \
	}
#define WAITER(name, ...)                                                                          \
	NAMED static void *wait_##name(void *unused)                                               \
	{                                                                                          \
		prctl(PR_SET_NAME, #name);                                                         \
		waiters[waiter_count++] = gettid();                                                \
		__VA_ARGS__;                                                                       \
		return unused;                                                                     \
	}
#define MUTEX(name, lock)                                                                          \
	HOLDER(name, pthread_mutex_lock(lock), pthread_mutex_unlock(lock))                         \
	WAITER(name, check(pthread_mutex_lock(lock) == 0))

static const struct timespec far = { .tv_sec = 0x7fffffff };

MUTEX(normal, &normal_lock)
MUTEX(recursive, &recursive_lock)
MUTEX(checked, &checked_lock)
MUTEX(adaptive, &adaptive_lock)
MUTEX(robust, &robust_lock)
MUTEX(pi, &pi_lock)
MUTEX(shared, shared_lock)
HOLDER(timed, pthread_mutex_lock(&timed_lock), pthread_mutex_unlock(&timed_lock))
WAITER(timed, check(pthread_mutex_timedlock(&timed_lock, &far) == 0))
HOLDER(reader, pthread_rwlock_wrlock(&read_lock), pthread_rwlock_unlock(&read_lock))
WAITER(reader, pthread_rwlock_rdlock(&read_lock))
HOLDER(writer, pthread_rwlock_wrlock(&write_lock), pthread_rwlock_unlock(&write_lock))
WAITER(writer, pthread_rwlock_wrlock(&write_lock))
HOLDER(join, , )
WAITER(join, pthread_join(joined, NULL))
WAITER(cond, pthread_mutex_lock(&cond_lock), pthread_cond_wait(&condition, &cond_lock))
WAITER(semaphore, sem_wait(&semaphore))
WAITER(impostor, while (impostor.word) syscall(SYS_futex, &impostor, FUTEX_WAIT_PRIVATE, 2, NULL))
WAITER(orphan, pthread_mutex_lock(&orphan_lock))
WAITER(busy, pthread_mutex_lock(&busy_lock))

static atomic_int is_over;

NAMED static void *hold_busy(void *unused)
{
	pthread_mutex_lock(&busy_lock);
	check(write(ready[1], "", 1) == 1);
	while (!is_over)
		continue;
	pthread_mutex_unlock(&busy_lock);
	return unused;
}

static void *abandon(void *unused)
{
	pthread_mutex_lock(&orphan_lock);
	return unused;
}

static void get(int fd)
{
	char byte;

	check(read(fd, &byte, 1) == 1);
}

static void put(int fd)
{
	check(write(fd, "", 1) == 1);
}

static void lock_bytes(int first)
{
	struct flock bytes = { .l_type = F_WRLCK, .l_start = first, .l_len = 10 };

	check(fcntl(open("records", O_RDWR | O_CREAT, 0600), F_SETLKW, &bytes) == 0);
}

static void lock_file(void)
{
	check(flock(open("whole", O_RDWR | O_CREAT, 0600), LOCK_EX) == 0);
}

static void watch(int first, int second, int copies)
{
	struct epoll_event event = { .events = EPOLLIN };
	int set = epoll_create1(0);

	check(epoll_ctl(set, EPOLL_CTL_ADD, first, &event) == 0);
	for (int i = 0; i < copies; i++)
		check(epoll_ctl(set, EPOLL_CTL_ADD, dup(second), &event) == 0);
	check(epoll_wait(set, &event, 1, -1) == 1);
}

static void select_one(int fd)
{
	fd_set set = {};

	FD_SET(fd, &set);
	check(select(fd + 1, &set, NULL, NULL, NULL) == 1);
}

HOLDER(child, , )
WAITER(child, check(waitpid(named_child, NULL, 0) == named_child))
HOLDER(pipe, close(piped[0]), put(piped[1]))
WAITER(pipe, get(piped[0]))
HOLDER(flock, lock_file(), )
WAITER(flock, lock_file())
HOLDER(fcntl, lock_bytes(0), )
HOLDER(other_bytes, lock_bytes(20), )
WAITER(fcntl, lock_bytes(5))
WAITER(sleep, usleep(HOLD_MS * 1000))
WAITER(empty_poll, poll(NULL, 0, HOLD_MS))
WAITER(fifo, check(open("fifo", O_RDONLY) >= 0))
WAITER(select, select_one(selected[0]))
WAITER(pair, get(local[0]))
WAITER(unix_client, get(path_ends[0]))
WAITER(unix_server, get(path_ends[1]))
WAITER(tcp_client, check(recv(tcp[0], (char[1]){}, 1, 0) == 1))
WAITER(tcp_server, get(tcp[1]))
WAITER(accept, check(accept(listener, NULL, NULL) >= 0))
WAITER(poll, check(poll(&(struct pollfd){ .fd = polled[0], .events = POLLIN }, 1, 600000) == 1))
WAITER(epoll, watch(eventfd(0, 0), mixed[1], 1))
WAITER(crowd, watch(crowd[1], mixed[0], CROWD))

static void make_mutex(pthread_mutex_t *mutex, int (*set)(pthread_mutexattr_t *, int), int value)
{
	pthread_mutexattr_t attributes;

	pthread_mutexattr_init(&attributes);
	check(set(&attributes, value) == 0 && pthread_mutex_init(mutex, &attributes) == 0);
}

static int listen_at(void *address, socklen_t size)
{
	int fd = socket(((struct sockaddr *)address)->sa_family, SOCK_STREAM, 0);

	check(bind(fd, address, size) == 0 && listen(fd, 1) == 0);
	check(getsockname(fd, address, &size) == 0);
	return fd;
}

static int connect_to(const void *address, socklen_t size)
{
	int fd = socket(((const struct sockaddr *)address)->sa_family, SOCK_STREAM, 0);

	check(connect(fd, address, size) == 0);
	return fd;
}

static void make_sockets(void)
{
	struct sockaddr_un path = { .sun_family = AF_UNIX, .sun_path = "door" };
	int door = listen_at(&path, sizeof(path)), *pairs[] = { tcp, polled, mixed, crowd };

	path_ends[0] = connect_to(&path, sizeof(path));
	path_ends[1] = accept(door, NULL, NULL);
	check(socketpair(AF_UNIX, SOCK_STREAM, 0, local) == 0);
	served.sin_family = AF_INET;
	served.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	listener = listen_at(&served, sizeof(served));
	for (size_t i = 0; i < sizeof(pairs) / sizeof(*pairs); i++) {
		pairs[i][0] = connect_to(&served, sizeof(served));
		pairs[i][1] = accept(listener, NULL, NULL);
	}
}

static void start_holders(void)
{
	void *(*const holders[])(
		void *) = { hold_normal, hold_recursive, hold_checked, hold_adaptive, hold_robust,
			    hold_pi,	 hold_timed,	 hold_reader,  hold_writer,   hold_busy };

	make_mutex(&recursive_lock, pthread_mutexattr_settype, PTHREAD_MUTEX_RECURSIVE);
	make_mutex(&checked_lock, pthread_mutexattr_settype, PTHREAD_MUTEX_ERRORCHECK);
	make_mutex(&adaptive_lock, pthread_mutexattr_settype, PTHREAD_MUTEX_ADAPTIVE_NP);
	make_mutex(&robust_lock, pthread_mutexattr_setrobust, PTHREAD_MUTEX_ROBUST);
	make_mutex(&pi_lock, pthread_mutexattr_setprotocol, PTHREAD_PRIO_INHERIT);
	shared_lock = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	make_mutex(shared_lock, pthread_mutexattr_setpshared, PTHREAD_PROCESS_SHARED);
	start_process("sharer", hold_shared);
	named_child = start_process("awaited", hold_child);
	start_process("locker", hold_flock);
	start_process("bystander", hold_other_bytes);
	start_process("record_locker", hold_fcntl);
	check(pipe(piped) == 0);
	start_process("producer", hold_pipe);
	close(piped[1]);
	check(pthread_create(&joined, NULL, abandon, NULL) == 0 && pthread_join(joined, NULL) == 0);
	check(pthread_create(&joined, NULL, hold_join, NULL) == 0);
	await_holder();
	for (size_t i = 0; i < sizeof(holders) / sizeof(*holders); i++) {
		start(holders[i]);
		await_holder();
	}
}

static int is_asleep(int tid)
{
	char path[64], state = 0;
	FILE *file;

	snprintf(path, sizeof(path), "/proc/self/task/%d/stat", tid);
	file = fopen(path, "r");
	if (!file)
		return tid;
	check(fscanf(file, "%*d %*s %c", &state) == 1);
	fclose(file);
	return state == 'S';
}

static void start_waiters(void)
{
	void *(*const all[])(void *) = {
		wait_normal,	  wait_recursive,   wait_checked,    wait_adaptive,   wait_robust,
		wait_pi,	  wait_shared,	    wait_timed,	     wait_reader,     wait_writer,
		wait_join,	  wait_cond,	    wait_semaphore,  wait_impostor,   wait_orphan,
		wait_busy,	  wait_child,	    wait_pipe,	     wait_flock,      wait_fcntl,
		wait_sleep,	  wait_empty_poll,  wait_fifo,	     wait_select,     wait_pair,
		wait_unix_client, wait_unix_server, wait_tcp_client, wait_tcp_server, wait_accept,
		wait_poll,	  wait_epoll,	    wait_crowd
	};

	for (size_t i = 0; i < sizeof(all) / sizeof(*all); i++)
		start(all[i]);
	for (size_t i = 0; i < sizeof(all) / sizeof(*all); i++)
		while (!is_asleep(waiters[i]))
			usleep(1000);
}

NAMED static void release(void)
{
	const int ends[] = { selected[1], local[1],  path_ends[0], path_ends[1], tcp[0],
			     tcp[1],	  polled[1], mixed[0],	   crowd[0] };

	close(gate[1]);
	is_over = 1;
	pthread_mutex_lock(&cond_lock);
	pthread_cond_signal(&condition);
	pthread_mutex_unlock(&cond_lock);
	pthread_mutex_unlock(&orphan_lock);
	sem_post(&semaphore);
	impostor.word = 0;
	syscall(SYS_futex, &impostor, FUTEX_WAKE_PRIVATE, 1);
	check(open("fifo", O_WRONLY) >= 0);
	connect_to(&served, sizeof(served));
	for (size_t i = 0; i < sizeof(ends) / sizeof(*ends); i++)
		put(ends[i]);
}

static unsigned long long inode_of(int fd)
{
	struct stat64 file;

	check(fstat64(fd, &file) == 0);
	return file.st_ino;
}

int main(void)
{
	check(pipe(gate) == 0 && pipe(ready) == 0 && mkfifo("fifo", 0600) == 0);
	sem_init(&semaphore, 0, 0);
	impostor.owner = getpid();
	start_holders();
	check(pipe(selected) == 0);
	make_sockets();
	start_waiters();
	usleep(HOLD_MS * 1000);
	release();
	while (thread_count)
		pthread_join(threads[--thread_count], NULL);
	while (wait(NULL) > 0)
		continue;
	printf("{\"port\": %d, \"piped\": %llu, \"selected\": %llu, \"pair\": %llu}\n",
	       ntohs(served.sin_port), inode_of(piped[0]), inode_of(selected[0]),
	       inode_of(local[0]));
	return 0;
}
