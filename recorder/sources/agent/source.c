#include "recorder/sources/agent/source.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>

#include "recorder/process/invitation.h"
#include "recorder/process/shared_memory.h"
#include "recorder/sources/agent/code_logs.h"
#include "recorder/sources/agent/heap_entries.h"
#include "recorder/sources/ptrace/source.h"

/* Short enough that the same few slots serve, whose pages a process has touched already. */
#define ROUND_MS 20

struct agent_source {
	struct event_source source;
	struct fallback *fallback;
	struct error reason;
	struct shared_memory shared;
	struct path library;
	int library_fd;
	struct invitation invitation;
	int code_logs; /* a socket */

	struct agent_inbox inbox;
	struct letter_reader letters;
	enum program_verdict verdict; /* on the command */
	void *environment;
	bool is_described, has_losses;

	/* A program has no descriptor of ours, so a thread turns its futex into one. */
	int doorbell_fd;
	pthread_t doorman;
	bool has_doorman, is_closing;
};

static struct agent_source *agent_of(struct event_source *source)
{
	return (struct agent_source *)source;
}

static void *answer_doorbell(void *context)
{
	struct agent_source *self = context;
	uint32_t *doorbell = &self->inbox.memory->doorbell;

	for (;;) {
		uint32_t rings = __atomic_load_n(doorbell, __ATOMIC_ACQUIRE);

		if (__atomic_load_n(&self->is_closing, __ATOMIC_ACQUIRE))
			return NULL;
		eventfd_write(self->doorbell_fd, 1);
		/* With a limit, as a program could undo the ring that is to end this. */
		syscall(SYS_futex, doorbell, FUTEX_WAIT, rings, &(struct timespec){ .tv_sec = 1 });
	}
}

/* As in `./wrapper node app.js` and `hyperfine 'node app.js'`. */
static bool names_runtime(char *const *argv)
{
	static const char *const names[] = { "node", "nodejs", "npm", "npx", "dotnet" };

	for (; *argv; argv++) {
		struct path word = path_printf("%.*s", (int)strcspn(*argv, " "), *argv);

		for (size_t i = 0; i < ARRAY_SIZE(names); i++)
			if (streq(path_base(*argv), names[i]) ||
			    streq(path_base(word.text), names[i]))
				return true;
	}
	return false;
}

static void begin_heap(struct agent_source *self)
{
	const struct sampling *sampling = self->fallback->setup->sampling;
	struct agent_memory *memory = self->inbox.memory;

	memory->heap_is_fixed = sampling->heap_interval > 0;
	memory->heap_interval = sampling->heap_interval ?: 1;
	memory->heap_samples = 0;
	memory->heap_started_at = monotonic_ns();
	memory->heap_run = ++self->invitation.fields[INVITATION_HEAP_RUN];
}

static void agent_equip(struct event_source *source, struct launch *launch)
{
	struct agent_source *self = agent_of(source);
	struct execution command = { .directory = AT_FDCWD,
				     .path = launch->argv[0],
				     .searches = true,
				     .environment = launch->environment,
				     .is_launcher = names_runtime(launch->argv) };
	struct program program;

	if (self->fallback->setup->sampling->has_heap)
		begin_heap(self);
	program = program_inspect(&self->invitation, command);
	self->verdict = program.verdict;
	free(self->environment);
	self->environment =
		program.verdict == PROGRAM_INVITED ?
			malloc(invitation_size(&self->invitation, &program, command.environment)) :
			NULL;
	if (self->environment)
		launch->environment = invitation_extend(&self->invitation, &program,
							command.environment, self->environment);
}

static bool describe(struct agent_source *self, struct error *err)
{
	const struct source_setup *setup = self->fallback->setup;
	bool is_traced = self->verdict == PROGRAM_FOREIGN;

	self->is_described = true;
	tell_warning(setup->listener, "sampling with %s, which cannot see into the kernel: %s",
		     is_traced ? "ptrace" : "a preloaded agent", self->reason.text);
	return sampling_define_clocks(setup->sampling, setup->pipeline,
				      is_traced ? SAMPLER_PTRACE : SAMPLER_AGENT, err);
}

static bool agent_attach(struct event_source *source, pid_t pid, struct error *err)
{
	struct agent_source *self = agent_of(source);
	struct agent_census *census = &self->letters.census;
	bool is_idle = self->invitation.fields[INVITATION_IS_IDLE];
	struct agent_task *task;

	if (self->verdict == PROGRAM_INVITED && !self->environment)
		return fail_memory(err);
	if (is_idle && !self->invitation.fields[INVITATION_HEAP_RUN])
		return true;
	if (!self->has_doorman && (self->environment || !self->fallback->perf)) {
		if ((errno = pthread_create(&self->doorman, NULL, answer_doorbell, self)))
			return fail_errno(err, "cannot start a thread");
		self->has_doorman = true;
	}
	census->command_pid = pid;
	self->letters.round.start = monotonic_ns();
	if (self->fallback->perf || is_idle)
		return true;
	task = census_task(census, pid, pid);
	if (!task)
		return fail_memory(err);
	if (self->verdict == PROGRAM_FOREIGN) {
		if (!ptrace_demand(self->fallback->ptrace, pid, self->reason.text, err))
			return false;
		task->process->is_traced = task->process->was_offered = true;
	}
	return self->is_described || describe(self, err);
}

static bool agent_watch(struct event_source *source, struct source_wait *wait)
{
	struct agent_source *self = agent_of(source);

	if (self->letters.census.processes.len)
		wait->timeout_ms = MIN(wait->timeout_ms, ROUND_MS);
	return source_wait_add(wait, self->doorbell_fd);
}

static bool count_losses(struct agent_source *self, uint64_t time, struct error *err)
{
	const struct source_setup *setup = self->fallback->setup;
	const struct events *events = &setup->sampling->events;
	uint64_t lost_ns = __atomic_exchange_n(&self->inbox.memory->lost_ns, 0, __ATOMIC_RELAXED);
	struct loss_record loss = { .kind = LOSS_SAMPLES,
				    .count = MIN(lost_ns, UINT64_MAX >> 16) /
						     self->letters.period_ns +
					     self->inbox.garbled };

	self->inbox.garbled = 0;
	self->has_losses |= loss.count;
	for (; loss.event < events->len; loss.event++)
		if (events->at[loss.event].kind->counts_time &&
		    !sink_loss(&setup->pipeline->sink, time, loss, err))
			return false;
	return true;
}

static bool count_heap_losses(struct agent_source *self, bool has_lost_frees, struct error *err)
{
	const struct source_setup *setup = self->fallback->setup;
	struct range round = self->letters.round;
	uint64_t lost =
		__atomic_exchange_n(&self->inbox.memory->lost_allocations, 0, __ATOMIC_RELAXED);
	struct loss_record loss = { .kind = LOSS_SAMPLES,
				    .event = sampling_heap_event(setup->sampling),
				    .count = MIN(lost, UINT32_MAX) };

	has_lost_frees |= self->inbox.garbled || self->letters.has_garbled_entries;
	self->letters.has_garbled_entries = false;
	return !setup->sampling->has_heap ||
	       (sink_loss(&setup->pipeline->sink, round.start, loss, err) &&
		(!has_lost_frees || ledger_doubt(&setup->pipeline->ledger, round.end, err)));
}

static bool collect_code_logs(const struct agent_source *self)
{
	return code_logs_collect(self->code_logs, &self->fallback->setup->pipeline->objects);
}

static bool take_letters(struct agent_source *self, struct error *err)
{
	struct agent_letter letter;

	if (!inbox_open(&self->inbox))
		return fail_memory(err);
	self->letters.round.end = monotonic_ns();
	while (inbox_next(&self->inbox, &letter))
		if (!letters_take(&self->letters, &letter, err))
			return false;
	return true;
}

static bool take_round(struct agent_source *self, uint64_t until, bool has_census,
		       struct error *err)
{
	struct letter_reader *letters = &self->letters;
	bool had_losses, has_lost_frees;

	/* A process that has come and gone since the last round must be known, to be found ended.
	 */
	if (self->fallback->setup->sampling->has_heap && !self->fallback->perf &&
	    !take_letters(self, err))
		return false;
	/* And it must not be found so while a loss of its own is still unknown. */
	entries_find_ended(letters);
	has_lost_frees =
		__atomic_exchange_n(&self->inbox.memory->has_lost_frees, false, __ATOMIC_ACQUIRE);
	if (has_census) {
		census_find_gone(&letters->census);
		inbox_find_orphans(&self->inbox);
	}
	if (!take_letters(self, err) || !entries_end_processes(letters, err) ||
	    !count_heap_losses(self, has_lost_frees, err))
		return false;
	letters->round.start = MAX(letters->round.start, until);
	if (self->inbox.copy.failed)
		return fail_memory(err);
	if (!count_losses(self, until, err))
		return false;
	had_losses = self->has_losses;
	self->has_losses &= !has_census;
	return !has_census || census_finish(&letters->census, letters->round.end, had_losses, err);
}

static bool agent_drain(struct event_source *source, uint64_t until, struct error *err)
{
	struct agent_source *self = agent_of(source);
	eventfd_t rings;

	eventfd_read(self->doorbell_fd, &rings);
	if (!collect_code_logs(self))
		return fail_memory(err);
	return !self->has_doorman ||
	       take_round(self, until, until >= self->letters.census.due, err);
}

static bool agent_conclude(struct event_source *source, uint64_t run, struct error *err)
{
	struct agent_source *self = agent_of(source);

	(void)run;
	if (!collect_code_logs(self))
		return fail_memory(err);
	return !self->has_doorman || take_round(self, monotonic_ns(), true, err);
}

static void agent_detach(struct event_source *source)
{
	struct agent_source *self = agent_of(source);

	/* What outlives the command is no part of the next run. */
	self->inbox.memory->heap_run = 0;
	map_each (entry, &self->letters.census.processes)
		agent_dismiss(self->inbox.memory, entry->a);
	census_clear(&self->letters.census);
}

static void agent_abandon(struct event_source *source)
{
	struct agent_source *self = agent_of(source);

	if (self->inbox.memory) {
		__atomic_store_n(&self->inbox.memory->is_closed, true, __ATOMIC_RELAXED);
		__atomic_store_n(&self->inbox.memory->heap_run, 0, __ATOMIC_RELAXED);
	}
	census_clear(&self->letters.census);
}

static void agent_free(struct event_source *source)
{
	struct agent_source *self = agent_of(source);

	agent_abandon(source);
	if (self->has_doorman) {
		__atomic_store_n(&self->is_closing, true, __ATOMIC_RELEASE);
		__atomic_fetch_add(&self->inbox.memory->doorbell, 1, __ATOMIC_RELEASE);
		syscall(SYS_futex, &self->inbox.memory->doorbell, FUTEX_WAKE, INT_MAX);
		pthread_join(self->doorman, NULL);
	}
	collect_code_logs(self);
	close_fd(&self->code_logs);
	inbox_free(&self->inbox);
	shared_memory_close(&self->shared);
	close_fd(&self->doorbell_fd);
	close_fd(&self->library_fd);
	free(self->environment);
	free(self);
}

static bool prepare(struct agent_source *self, bool is_for_all, struct error *err)
{
	const struct sampling *sampling = self->fallback->setup->sampling;
	struct timespec tick = {};
	struct agent_memory *memory;

	if (!agent_locate(&self->library, err))
		return false;
	/* LD_PRELOAD has no way to quote these. */
	if (strpbrk(self->library.text, " :$")) {
		self->library_fd = open(self->library.text, O_RDONLY | O_CLOEXEC);
		self->library = path_printf("/proc/%d/fd/%d", getpid(), self->library_fd);
	}
	self->doorbell_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (self->doorbell_fd < 0 ||
	    !shared_memory_create(&self->shared, AGENT_MEMORY_NAME, sizeof(*memory)))
		return fail_errno(err, "cannot make the agent's buffer");
	memory = self->inbox.memory = self->shared.at;
	if (!agent_try_calls(memory))
		return fail(err, "a seccomp filter forbids the agent's system calls");
	clock_getres(CLOCK_MONOTONIC_COARSE, &tick);
	memory->tick_ns = timespec_ns(tick);
	memory->period_ns = sampling_period(sampling);
	memory->has_perf = self->fallback->perf != NULL;
	memory->stack_bytes = sampling_stack_bytes(sampling);
	self->letters = (struct letter_reader){
		.census = { .fallback = self->fallback,
			    .memory = memory,
			    .step_ns = MAX(memory->period_ns, memory->tick_ns) },
		.period_ns = memory->period_ns,
		.trigger_ns = is_for_all ? 0 : trigger_period(memory->period_ns, memory->tick_ns),
	};
	self->invitation = agent_invitation(self->library.text, self->shared.fd, self->shared.inode,
					    is_for_all);
	self->code_logs = code_logs_listen(&self->invitation);
	return true;
}

struct event_source *agent_source_new(struct fallback *fallback, const char *reason,
				      struct error *err)
{
	static const struct source_ops ops = { .equip = agent_equip,
					       .attach = agent_attach,
					       .watch = agent_watch,
					       .drain = agent_drain,
					       .conclude = agent_conclude,
					       .detach = agent_detach,
					       .abandon = agent_abandon,
					       .free = agent_free };
	struct agent_source *self = malloc(sizeof(*self));

	if (!self) {
		error_set_memory(err);
		return NULL;
	}
	*self = (struct agent_source){ .source.ops = &ops,
				       .fallback = fallback,
				       .shared = SHARED_MEMORY_INIT,
				       .library_fd = -1,
				       .code_logs = -1,
				       .doorbell_fd = -1 };
	error_set(&self->reason, "%s", reason ?: "");
	fallback->has_agent = prepare(self, reason, err);
	if (fallback->has_agent)
		return &self->source;
	agent_free(&self->source);
	return NULL;
}

void agent_source_make_idle(struct event_source *source)
{
	agent_of(source)->invitation.fields[INVITATION_IS_IDLE] = true;
}

const struct invitation *agent_source_invitation(struct event_source *source)
{
	return &agent_of(source)->invitation;
}
