#include "marker/actions.h"

#include <linux/perf_event.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "marker/blocks.h"

#define SMALLEST_PAGE 4096
#define UNREADABLE UINT64_MAX

bool tr__passes_triggers(const struct layout *layout)
{
	uint32_t *is_stopped = &tr__session.memory->is_stopped;
	unsigned trigger = layout->actions & (MARK_STARTS | MARK_STOPS);

	/* Where probes are triggers too, the recorder does the judging. */
	if (!(tr__session.flags & MARK_HAS_TRIGGERS))
		return true;
	if (!trigger)
		return !__atomic_load_n(is_stopped, __ATOMIC_RELAXED);
	__atomic_store_n(is_stopped, trigger == MARK_STOPS, __ATOMIC_RELAXED);
	return true;
}

/* The kernel keeps these for each thread anyway, and tells them without any privilege. */
static bool read_kept(uint32_t config, uint64_t *value)
{
	struct timespec time;
	struct rusage usage;

	if (config == PERF_COUNT_SW_CPU_CLOCK || config == PERF_COUNT_SW_TASK_CLOCK) {
		clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
		*value = (uint64_t)time.tv_sec * NS_PER_SECOND + (uint64_t)time.tv_nsec;
		return true;
	}
	if (getrusage(RUSAGE_THREAD, &usage) != 0)
		return false;
	if (config == PERF_COUNT_SW_PAGE_FAULTS)
		*value = usage.ru_minflt + usage.ru_majflt;
	else if (config == PERF_COUNT_SW_PAGE_FAULTS_MIN || config == PERF_COUNT_SW_PAGE_FAULTS_MAJ)
		*value =
			config == PERF_COUNT_SW_PAGE_FAULTS_MIN ? usage.ru_minflt : usage.ru_majflt;
	else if (config == PERF_COUNT_SW_CONTEXT_SWITCHES)
		*value = usage.ru_nvcsw + usage.ru_nivcsw;
	else
		return false;
	return true;
}

static int open_counter(struct mark_counter what)
{
	struct perf_event_attr attr = {
		.type = what.type, .size = sizeof(attr), .config = what.config, .exclude_hv = 1
	};
	long fd = syscall(SYS_perf_event_open, &attr, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);

	attr.exclude_kernel = 1;
	return (int)(fd >= 0 ?
			     fd :
			     syscall(SYS_perf_event_open, &attr, 0, -1, -1, PERF_FLAG_FD_CLOEXEC));
}

/* Others are opened on the thread's first hit, and count from then. */
static uint64_t read_counter(struct mark_counter what)
{
	uint64_t value;

	if (what.type == PERF_TYPE_SOFTWARE && read_kept(what.config, &value))
		return value;
	for (size_t i = 0; i < MARK_MAX_COUNTERS; i++) {
		struct open_counter *counter = &tr__thread.counters[i];

		if (!counter->fd_plus_1)
			*counter = (struct open_counter){ .what = what,
							  .fd_plus_1 = open_counter(what) + 1 };
		if (counter->what.type == what.type && counter->what.config == what.config)
			return syscall(SYS_read, counter->fd_plus_1 - 1, &value, sizeof(value)) ==
					       sizeof(value) ?
				       value :
				       UNREADABLE;
	}
	return UNREADABLE;
}

unsigned char *tr__put_counters(unsigned char *at, const struct mark_rule *rule)
{
	for (uint32_t i = 0; i < MIN(rule->counter_count, MARK_MAX_COUNTERS); i++)
		at = mempcpy(at, &(uint64_t){ read_counter(rule->counters[i]) }, sizeof(uint64_t));
	return at;
}

/* Only the kernel can tell safely where a stack ends. It stops at the first part that it cannot
 * read. */
static size_t copy_stack(void *to, const char *from)
{
	struct iovec parts[MARK_STACK_BYTES / SMALLEST_PAGE + 1];
	size_t count = 0;
	ssize_t copied;

	for (size_t done = 0; done < MARK_STACK_BYTES; done += parts[count++].iov_len)
		parts[count] = (struct iovec){
			.iov_base = (void *)(from + done),
			.iov_len = MIN(SMALLEST_PAGE - (uintptr_t)(from + done) % SMALLEST_PAGE,
				       MARK_STACK_BYTES - done)
		};
	copied = process_vm_readv((pid_t)syscall(SYS_gettid),
				  &(struct iovec){ .iov_base = to, .iov_len = MARK_STACK_BYTES }, 1,
				  parts, count, 0);
	return copied < 0 ? 0 : copied & ~3;
}

static void split(uint32_t halves[2], const void *address)
{
	halves[0] = (uintptr_t)address;
	halves[1] = (uint64_t)(uintptr_t)address >> 32;
}

unsigned char *tr__put_stack(unsigned char *at, uint32_t time_low, struct caller caller)
{
	struct mark_stack stack = { .word_size = sizeof(void *) };
	size_t size = sizeof(struct mark_head) + sizeof(stack);

	if (!caller.pc)
		return at;
	split(stack.pc, caller.pc);
	split(stack.sp, caller.sp);
	split(stack.fp, caller.fp);
	size += copy_stack(at + size, caller.sp);
	memcpy(put_head(at, MARK_ID_STACK, size, time_low), &stack, sizeof(stack));
	return at + size;
}
