/* Starts and stops the sampling of each thread that the program makes. */
#include <pthread.h>
#include <sys/time.h>
#include <threads.h>

#include "agent/preload/heap_journal.h"
#include "agent/preload/holdings.h"
#include "agent/preload/objects.h"
#include "agent/preload/sampler.h"
#include "agent/preload/signals.h"

/* More than libc's own frames take, and less than its description of the thread, which is next. */
#define ABOVE_START KIB
/* More than that description takes of the stack's size. */
#define DESCRIPTION_SIZE (8 * KIB)

/* It is passed at the top of the thread's signal stack. */
struct thread_start {
	void *(*run)(void *argument);
	void *argument;
	stack_t signal_stack;
	size_t stack_size;
};

static pthread_key_t end_key;
static bool has_end_key;

static void end_thread(void *unused)
{
	(void)unused;
	if (!session_enter())
		return;
	sampler_stop();
	signal_stack_free(this_thread.signal_stack);
	this_thread.signal_stack = (stack_t){};
	session_leave();
}

static __attribute__((noinline)) void begin_thread(struct thread_start start, uint64_t frame)
{
	uint64_t top = (uintptr_t)__builtin_thread_pointer() + DESCRIPTION_SIZE;

	if (!session_enter())
		return;
	this_thread.stack =
		(struct range){ .start = top - start.stack_size, .end = frame + ABOVE_START };
	sampler_identify();
	if (session.samples_time)
		signal_stack_adopt(start.signal_stack);
	this_thread.signal_stack = start.signal_stack;
	pthread_setspecific(end_key, &this_thread);
	if (session.samples_time && session_is_wanted(session.pid))
		sampler_start(AGENT_THREAD, session.pid, 0, NULL);
	session_leave();
}

/* It ends in a jump, and so is in no stack. */
static void *run_thread(void *context)
{
	const struct thread_start *start = context;
	void *(*run)(void *) = start->run, *argument = start->argument;

	begin_thread(*start, (uintptr_t)__builtin_frame_address(0));
	return run(argument);
}

/* gprof's is set behind our back. See mind_cpu_timer(). */
static bool has_cpu_timer(void)
{
	struct itimerval timer = {};

	sys(getitimer, ITIMER_PROF, &timer);
	return session.has_cpu_timer || timerisset(&timer.it_value);
}

/* NULL if the thread is not to be sampled. */
static struct thread_start *prepare(void *(*run)(void *), void *argument,
				    const pthread_attr_t *attributes)
{
	static const pthread_attr_t usual;
	struct thread_start start = { .run = run, .argument = argument };

	if (!session.memory || !(journal_is_on() || session_is_own()))
		return NULL;
	if (session.samples_time && !session.has_threads && has_cpu_timer())
		signals_give_up();
	if (!session_enter())
		return NULL;
	if (!session.has_threads)
		has_end_key = has_end_key || pthread_key_create(&end_key, end_thread) == 0;
	session.has_threads = true;
	pthread_attr_getstacksize(attributes ?: &usual, &start.stack_size);
	start.signal_stack = has_end_key ? signal_stack_new() : (stack_t){};
	session_leave();
	return start.signal_stack.ss_sp ? memcpy((char *)start.signal_stack.ss_sp +
							 start.signal_stack.ss_size - sizeof(start),
						 &start, sizeof(start)) :
					  NULL;
}

static void abandon(const struct thread_start *start)
{
	if (!session_enter())
		return;
	signal_stack_free(start->signal_stack);
	session_leave();
}

WRAPPER int pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
			   void *(*run)(void *), void *argument)
{
	struct thread_start *start = prepare(run, argument, attributes);
	int error;

	if (!start)
		return NEXT(pthread_create)(thread, attributes, run, argument);
	error = NEXT(pthread_create)(thread, attributes, run_thread, start);
	if (error)
		abandon(start);
	return error;
}

/* The two kinds of function differ only in the width of their result. */
WRAPPER int thrd_create(thrd_t *thread, thrd_start_t run, void *argument)
{
	struct thread_start *start =
		prepare((void *(*)(void *))(void (*)(void))run, argument, NULL);
	int result;

	if (!start)
		return NEXT(thrd_create)(thread, run, argument);
	result = NEXT(thrd_create)(thread, (thrd_start_t)(void (*)(void))run_thread, start);
	if (result != thrd_success)
		abandon(start);
	return result;
}
