#include "agent/preload/apart.h"

#include <sched.h>
#include <signal.h>

#include "agent/system.h"

/* clone() under a name that sanitizers do not intercept. */
int plain_clone(int (*run)(void *), void *stack, int flags, void *argument, ...) __asm__("__clone");

struct errand {
	void (*run)(void *context);
	void *context;
};

static int run_errand(void *context)
{
	const struct errand *errand = context;

	if (sys(close_range, 0, ~0U, CLOSE_RANGE_UNSHARE) == 0 || sys(unshare, CLONE_FILES) == 0)
		errand->run(errand->context);
	return 0;
}

void run_apart(void (*run)(void *context), void *context, void *stack_top)
{
	uint64_t all = UINT64_MAX, mask = 0;
	int saved = errno;

	sys(rt_sigprocmask, SIG_SETMASK, &all, &mask, sizeof(mask));
	plain_clone(run_errand, stack_top,
		    CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD |
			    CLONE_SYSVSEM | CLONE_VFORK | CLONE_UNTRACED,
		    &(struct errand){ .run = run, .context = context });
	errno = saved;
	sys(rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof(mask));
}
