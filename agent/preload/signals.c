#include "agent/preload/signals.h"

#include <pthread.h>

#include "agent/preload/heap_journal.h"
#include "agent/preload/holdings.h"
#include "agent/preload/objects.h"
#include "agent/preload/restart.h"
#include "agent/preload/sampler.h"

#define HAS_RESTORER 0x04000000
/* What the handler needs of a stack. The largest frames are only for those who ask for AMX. */
#define HANDLER_SIZE (3 * KIB)
#define USUAL_FRAME_SIZE (4 * KIB)

static struct kernel_action theirs;
static bool is_installed, has_small_stack;
static size_t smallest_stack;
/* The signals whose actions ask for a stack, and those to whose masks ours was added. */
static uint64_t on_stack, shielded;

/* Unwinders know a signal's frame by these very instructions. */
void return_from_signal(void) __attribute__((visibility("hidden")));
#ifdef __x86_64__
__asm__(".pushsection .text\n"
	"nop\n"
	"return_from_signal: movq $15, %rax\n"
	"syscall\n"
	".popsection");
#endif

static long set_action(int signal, const struct kernel_action *action, struct kernel_action *old)
{
	return sys(rt_sigaction, signal, action, old, sizeof(action->mask));
}

static void handle(int signal, siginfo_t *info, void *data)
{
	const ucontext_t *context = data;
	uint64_t mask = context->uc_sigmask.__val[0] | theirs.mask | SIGNAL_BIT(signal);

	if (sampler_take_signal(info, context)) {
		if (session.memory->breaks_calls && !session.has_left &&
		    !(on_stack & ~(SIGNAL_BIT(SIGSEGV) | SIGNAL_BIT(SIGBUS))))
			restart_broken_call(data);
		return;
	}
	if (theirs.handler == SIG_IGN)
		return;
	if (theirs.handler == SIG_DFL) {
		long pid = sys(getpid), tid = sys(gettid);

		set_action(signal, &theirs, NULL);
		sys(tgkill, pid, tid, signal);
		return;
	}
	sys(rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof(mask));
	theirs.informed_handler(signal, info, data);
}

static void install(void)
{
	struct kernel_action old = {},
			     ours = { .informed_handler = handle,
				      .flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART | HAS_RESTORER,
				      .restorer = return_from_signal,
				      .mask = UINT64_MAX };

	/* What is there is noted first: the handler may need it at once. */
	if (set_action(AGENT_SIGNAL, NULL, &old) != 0 || old.informed_handler == handle)
		return;
	theirs = old;
	set_action(AGENT_SIGNAL, &ours, NULL);
}

void signals_start(size_t frame_size)
{
	smallest_stack = MIN(frame_size ?: USUAL_FRAME_SIZE, USUAL_FRAME_SIZE) + HANDLER_SIZE;
	is_installed = true;
	install();
}

void signals_cross_exec(bool is_leaving)
{
	if (!is_installed || theirs.handler != SIG_IGN || child_has_left)
		return;
	if (is_leaving)
		set_action(AGENT_SIGNAL, &theirs, NULL);
	else
		install();
}

bool signals_swap_action(const struct kernel_action *action, struct kernel_action *old)
{
	struct kernel_action before = theirs;

	if (is_installed && action)
		theirs = *action;
	if (is_installed && old)
		*old = before;
	return is_installed;
}

void signals_give_up(void)
{
	uint32_t pid;

	if (session.has_left)
		return;
	pid = session.memory ? sys(getpid) : session.pid;
	/* After vfork, the heap is the parent's. */
	if (pid == session.pid || !journal_is_on()) {
		journal_stop();
		session.follows_heap = false;
	}
	child_has_left &= pid != session.pid;
	if (session_is_wanted(session.pid))
		session_hand_over(AGENT_HAND_OVER);
	child_has_left = pid != session.pid;
	if (child_has_left || __atomic_exchange_n(&session.has_left, true, __ATOMIC_SEQ_CST))
		return;
	/* A signal may be on its way, and must not even cause a return from a handler. */
	if (is_installed)
		set_action(AGENT_SIGNAL, &(struct kernel_action){ .handler = SIG_IGN }, NULL);
	if (session_await_entries() && session.memory) {
		holdings_release(!session.memory->breaks_calls);
		session_release();
	}
	if (is_installed && theirs.handler != SIG_DFL)
		set_action(AGENT_SIGNAL, &theirs, NULL);
	is_installed = false;
}

/* The first call sets glibc's handler, which takes no notice of our signals. */
WRAPPER int pthread_cancel(pthread_t thread)
{
	int result = NEXT(pthread_cancel)(thread);

	if (is_installed)
		install();
	return result;
}

void signal_stack_adopt(stack_t stack)
{
	stack_t old = {};

	if (sys(sigaltstack, &stack, &old) == 0 && !(old.ss_flags & SS_DISABLE))
		sys(sigaltstack, &old);
}

/* Our signal must not come on top of a handler that runs on a small stack. */
static void shield_handlers(void)
{
	for (int signal = 1; signal < NSIG; signal++) {
		struct kernel_action action = {};

		if (!(on_stack & ~shielded & SIGNAL_BIT(signal)) ||
		    set_action(signal, NULL, &action) != 0 ||
		    (action.mask & SIGNAL_BIT(AGENT_SIGNAL)))
			continue;
		action.mask |= SIGNAL_BIT(AGENT_SIGNAL);
		__atomic_fetch_or(&shielded, SIGNAL_BIT(signal), __ATOMIC_RELAXED);
		set_action(signal, &action, NULL);
	}
}

static long swap_stack(const stack_t *stack, stack_t *old)
{
	const stack_t *ours = &this_thread.signal_stack;
	long result = sys(sigaltstack, stack, old);
	stack_t now = {};

	if (result || !ours->ss_sp || !session.samples_time)
		return result;
	if (old && old->ss_sp == ours->ss_sp)
		*old = (stack_t){ .ss_flags = SS_DISABLE };
	if (!stack || session_has_left())
		return 0;
	sys(sigaltstack, NULL, &now);
	if (now.ss_flags & SS_DISABLE) {
		sys(sigaltstack, ours);
	} else if (now.ss_size < smallest_stack ||
		   range_holds(this_thread.stack, (uintptr_t)now.ss_sp)) {
		/* One in a function's frame is often left in place when that returns. */
		signals_give_up();
	} else if (now.ss_size < ROOMY_STACK_SIZE) {
		has_small_stack = true;
		shield_handlers();
	}
	return 0;
}

/* Our signal must not come on the new stack before we know that it is large enough. */
long signal_stack_swap(const stack_t *stack, stack_t *old)
{
	uint64_t ours = SIGNAL_BIT(AGENT_SIGNAL), before = 0;
	long result;

	sys(rt_sigprocmask, SIG_BLOCK, &ours, &before, sizeof(ours));
	result = swap_stack(stack, old);
	if (!(before & ours))
		sys(rt_sigprocmask, SIG_UNBLOCK, &ours, NULL, sizeof(ours));
	return result;
}

WRAPPER int sigaltstack(const stack_t *stack, stack_t *old)
{
	return this_thread.signal_stack.ss_sp ? (int)sys_result(signal_stack_swap(stack, old)) :
						NEXT(sigaltstack)(stack, old);
}

WRAPPER int sigaction(int signal, const struct sigaction *action, struct sigaction *old)
{
	bool asks_for_stack = action && (action->sa_flags & SA_ONSTACK);
	int result = NEXT(sigaction)(signal, action, old);

	if (result || signal < 1 || signal >= NSIG || !session.samples_time)
		return result;
	if (old && (shielded & SIGNAL_BIT(signal)))
		old->sa_mask.__val[0] &= ~SIGNAL_BIT(AGENT_SIGNAL);
	if (!action || (!asks_for_stack && !(on_stack & SIGNAL_BIT(signal))) ||
	    session_has_left() || sys(getpid) != session.pid)
		return 0;
	__atomic_fetch_and(&shielded, ~SIGNAL_BIT(signal), __ATOMIC_RELAXED);
	if (asks_for_stack)
		__atomic_fetch_or(&on_stack, SIGNAL_BIT(signal), __ATOMIC_RELAXED);
	else
		__atomic_fetch_and(&on_stack, ~SIGNAL_BIT(signal), __ATOMIC_RELAXED);
	if (has_small_stack)
		shield_handlers();
	return 0;
}
