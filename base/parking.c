#include "base/parking.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "base/vec.h"

/* Linux has no descriptor this high. A ticket counts on from it, by lot and then by descriptor. */
#define FIRST_TICKET (1 << 30)
#define LOT_SIZE 4096
/* Files are parked once this part of the descriptors is in use. */
#define SHARE_KEPT_OPEN 4
#define STACK_SIZE (256 * KIB)

enum order {
	ORDER_HOLD,
	ORDER_RELEASE,
	ORDER_END,
};

/* A thread, and the files in its table. */
struct lot {
	pthread_t thread;
	pid_t founder;
	char folder[64]; /* in /proc; empty if the thread got no table */
	size_t count;
	bool is_full;
	uint32_t tickets[LOT_SIZE]; /* how many there are for each descriptor */

	sem_t asked, answered;
	enum order order;
	int fd; /* what the order is about, and then the answer */
};

/* Guards the lots, and is held from an order to its answer. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static VEC(struct lot *) lots; /* NULL where one has ended */
/* The descriptor that is lent, and the ticket whose file it has. */
static int window = -1;
static _Thread_local int window_ticket = -1;

/* Containers forbid unshare(), and Linux before 5.9 has no close_range(). */
static bool take_empty_table(void)
{
	if (close_range(0, UINT_MAX, CLOSE_RANGE_UNSHARE) == 0)
		return true;
	if (unshare(CLONE_FILES) != 0)
		return false;
	for (long fd = sysconf(_SC_OPEN_MAX); fd--;)
		close((int)fd);
	return true;
}

/* Whoever gives an order waits for it, so a recorder's higher priority must be this thread's too.
 */
static void adopt_priority(pid_t thread)
{
	uint64_t attributes[8] = {}; /* room for the kernel's struct sched_attr */

	if (syscall(SYS_sched_getattr, thread, attributes, sizeof(attributes), 0) == 0)
		syscall(SYS_sched_setattr, 0, attributes, 0);
}

static void *attend(void *argument)
{
	struct lot *lot = argument;
	char task[32] = "";

	adopt_priority(lot->founder);
	if (readlink("/proc/thread-self", task, sizeof(task) - 1) > 0 && take_empty_table())
		snprintf(lot->folder, sizeof(lot->folder), "/proc/%s/fd", task);
	for (;;) {
		sem_post(&lot->answered);
		TEMP_FAILURE_RETRY(sem_wait(&lot->asked));
		if (lot->order == ORDER_END)
			return NULL;
		if (lot->order == ORDER_HOLD)
			lot->fd = open(path_of_fd(lot->fd).text, O_PATH | O_CLOEXEC);
		else
			close(lot->fd);
	}
}

static int ask(struct lot *lot, enum order order, int fd)
{
	lot->order = order;
	lot->fd = fd;
	sem_post(&lot->asked);
	if (order == ORDER_END)
		pthread_join(lot->thread, NULL);
	else
		TEMP_FAILURE_RETRY(sem_wait(&lot->answered));
	return lot->fd;
}

static void lot_free(struct lot *lot)
{
	ask(lot, ORDER_END, -1);
	free(lot);
}

static struct lot *lot_new(void)
{
	struct lot *lot = calloc(1, sizeof(*lot));
	pthread_attr_t attributes;
	sigset_t all, old;
	bool is_started;

	if (!lot)
		return NULL;
	lot->founder = gettid();
	sem_init(&lot->asked, 0, 0);
	sem_init(&lot->answered, 0, 0);
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_SIZE);
	/* A signal's handler would not find the descriptors that it expects. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &old);
	is_started = !pthread_create(&lot->thread, &attributes, attend, lot);
	pthread_sigmask(SIG_SETMASK, &old, NULL);
	pthread_attr_destroy(&attributes);
	if (!is_started) {
		free(lot);
		return NULL;
	}
	TEMP_FAILURE_RETRY(sem_wait(&lot->answered));
	if (lot->folder[0])
		return lot;
	lot_free(lot);
	return NULL;
}

static void end_if_empty(size_t number)
{
	if (lots.at[number]->count)
		return;
	lot_free(lots.at[number]);
	lots.at[number] = NULL;
	while (lots.len && !*vec_last(&lots))
		lots.len--;
	if (!lots.len)
		vec_free(&lots);
}

/* Gives the ticket, or -1. */
static int hold(int fd)
{
	for (size_t number = 0; vec_extend(&lots, number + 1); number++) {
		struct lot *lot = lots.at[number] = lots.at[number] ?: lot_new();
		int held;

		if (!lot)
			break;
		if (lot->is_full)
			continue;
		held = ask(lot, ORDER_HOLD, fd);
		if (held >= 0) {
			lot->tickets[held] = 1;
			lot->is_full = ++lot->count == LOT_SIZE;
			return FIRST_TICKET + (int)number * LOT_SIZE + held;
		}
		lot->is_full = true;
		if (!lot->count) {
			end_if_empty(number);
			break;
		}
	}
	return -1;
}

/* The kernel gives out the lowest number that is free, so a number tells how many are in use. */
static bool are_plenty(int fd)
{
	struct rlimit limit;

	return fd < 0 || getrlimit(RLIMIT_NOFILE, &limit) != 0 ||
	       (rlim_t)fd < limit.rlim_cur / SHARE_KEPT_OPEN;
}

int park(int fd)
{
	int ticket;

	if (is_parked(fd) || are_plenty(fd))
		return fd;
	pthread_mutex_lock(&lock);
	ticket = hold(fd);
	pthread_mutex_unlock(&lock);
	if (ticket < 0)
		return fd;
	close(fd);
	return ticket;
}

bool is_parked(int ticket)
{
	return ticket >= FIRST_TICKET;
}

static size_t lot_of(int ticket)
{
	return (ticket - FIRST_TICKET) / LOT_SIZE;
}

struct path parked_path(int ticket)
{
	struct path path;

	if (!is_parked(ticket))
		return path_of_fd(ticket);
	pthread_mutex_lock(&lock);
	path = path_printf("%s/%d", lots.at[lot_of(ticket)]->folder, ticket % LOT_SIZE);
	pthread_mutex_unlock(&lock);
	return path;
}

int parked_open(int ticket)
{
	return is_parked(ticket) ? open(parked_path(ticket).text, O_RDONLY | O_CLOEXEC) :
				   fcntl(ticket, F_DUPFD_CLOEXEC, 0);
}

int parked_copy(int ticket)
{
	if (!is_parked(ticket))
		return park(parked_open(ticket));
	pthread_mutex_lock(&lock);
	lots.at[lot_of(ticket)]->tickets[ticket % LOT_SIZE]++;
	pthread_mutex_unlock(&lock);
	return ticket;
}

/* With no file it gets one that cannot be read, so that it keeps its number and holds no other. */
static bool show(int ticket)
{
	AUTO_CLOSE int fd = ticket < 0 ? open("/", O_PATH | O_CLOEXEC) : parked_open(ticket);

	if (fd < 0 || (window >= 0 && dup3(fd, window, O_CLOEXEC) < 0))
		return false;
	if (window < 0)
		window = take_fd(&fd);
	window_ticket = ticket;
	return true;
}

int parked_borrow(int ticket)
{
	if (!is_parked(ticket))
		return ticket;
	if (ticket == window_ticket || show(ticket))
		return window;
	show(-1);
	return -1;
}

void parked_close(int *ticket)
{
	struct lot *lot;

	if (!is_parked(*ticket)) {
		close_fd(ticket);
		return;
	}
	if (*ticket == window_ticket) {
		show(-1);
		window_ticket = -1;
	}
	pthread_mutex_lock(&lock);
	lot = lots.at[lot_of(*ticket)];
	if (!--lot->tickets[*ticket % LOT_SIZE]) {
		ask(lot, ORDER_RELEASE, *ticket % LOT_SIZE);
		lot->count--;
		lot->is_full = false;
		end_if_empty(lot_of(*ticket));
	}
	pthread_mutex_unlock(&lock);
	*ticket = -1;
}
