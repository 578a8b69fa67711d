#include "base/clock.h"

#include <pthread.h>
#include <sched.h>

#include "base/time_namespace.h"

static int64_t offset;

void clock_enter_namespace(void)
{
	AUTO_CLOSE int fd = -1;

	if (time_namespace_inode(0, "ns/time") == time_namespace_inode(0, "ns/time_for_children"))
		return;
	fd = open("/proc/self/ns/time_for_children", O_RDONLY | O_CLOEXEC);
	setns(fd, 0);
}

static void find_offset(void)
{
	time_namespace_offset(0, getppid(), &offset);
}

/* A child is in another namespace if whoever ran us had made one and not entered it. */
static void start(void)
{
	find_offset();
	pthread_atfork(NULL, NULL, find_offset);
}

int64_t monotonic_offset_ns(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, start);
	return offset;
}
