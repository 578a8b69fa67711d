#include "recorder/sources/ptrace/source.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "probe/plan/plan.h"
#include "recorder/sources/ptrace/holds.h"
#include "recorder/sources/ptrace/refusal.h"
#include "recorder/sources/ptrace/spawn.h"

#define TRACER_IS_GONE "the tracer was killed, or ran out of memory"
#define READ_SIZE (256 * KIB)
#define PROMPT_MS 2

struct ptrace_source {
	struct event_source source;
	const struct sampling *sampling;
	struct pipeline *pipeline;
	const struct listener *listener;
	struct error reason;
	struct tracer_settings settings;
	bool is_standby;
	bool is_described, has_told_released, has_told_deprived;

	pid_t tracer; /* 0 until it is needed in this run */
	int request_fd, socket;
	uint64_t requests, idle_after; /* how many were made; and when the tracer was last idle */
	bool is_concluded, has_ended;
	struct buffer inbox;
	VEC(uint64_t) chain;	     /* of the message in hand, aligned */
	VEC(struct capture *) stops; /* that stand in */
	size_t stops_taken;
	struct map holds;
	bool is_holding; /* a message that came early */
	uint64_t time;	 /* up to which all has been heard */
	uint64_t cpu_ns; /* in this run */
};

static struct ptrace_source *ptrace_of(struct event_source *source)
{
	return (struct ptrace_source *)source;
}

static bool describe(struct ptrace_source *self, struct error *err)
{
	self->is_described = true;
	tell_warning(self->listener, "sampling with ptrace, which cannot see into the kernel: %s",
		     self->reason.text);
	return sampling_define_clocks(self->sampling, self->pipeline, SAMPLER_PTRACE, err);
}

static void ptrace_detach(struct event_source *source)
{
	struct ptrace_source *self = ptrace_of(source);

	shutdown(self->request_fd, SHUT_RDWR);
	shutdown(self->socket, SHUT_RDWR);
	close_fd(&self->request_fd);
	close_fd(&self->socket);
	if (self->tracer > 0)
		TEMP_FAILURE_RETRY(waitpid(self->tracer, NULL, 0));
	if (self->settings.is_behind)
		munmap(self->settings.is_behind, sizeof(atomic_bool));
	self->settings.is_behind = NULL;
	while (self->stops_taken < self->stops.len)
		free(self->stops.at[self->stops_taken++]);
	holds_clear(&self->holds);
	self->tracer = 0;
	self->is_concluded = self->has_ended = self->is_holding = source->is_deserted = false;
	self->inbox.len = self->cpu_ns = self->requests = self->idle_after = source->lag_ns = 0;
}

static bool start_tracer(struct ptrace_source *self, struct error *err)
{
	AUTO_CLOSE int its_requests = -1;
	AUTO_CLOSE int its_messages = -1;
	int ends[2];
	pid_t tracer;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
		return fail_errno(err, "cannot start the tracer");
	self->request_fd = ends[0];
	its_requests = ends[1];
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
		return fail_errno(err, "cannot start the tracer");
	self->socket = ends[0];
	its_messages = ends[1];
	tracer = tracer_spawn(&self->settings, its_requests, its_messages);
	self->tracer = MAX(tracer, 0);
	return self->tracer || fail_errno(err, "cannot start the tracer");
}

static bool is_idle(const struct ptrace_source *self)
{
	return self->idle_after == self->requests;
}

static bool request(struct ptrace_source *self, struct adoption adoption, int *refusal,
		    struct error *err)
{
	bool is_first = !self->tracer;

	*refusal = !REGISTERS_ARE_SUPPORTED ? ENOSYS : self->is_concluded ? ECANCELED : 0;
	if (*refusal)
		return true;
	if (is_first && !start_tracer(self, err))
		return false;
	self->requests++;
	if (send(self->request_fd, &adoption, sizeof(adoption), MSG_NOSIGNAL) == sizeof(adoption) &&
	    read_full(self->request_fd, refusal, sizeof(*refusal)) == sizeof(*refusal))
		return true;
	if (!is_first)
		return fail(err, TRACER_IS_GONE);
	/* A filter may kill for the call. */
	ptrace_detach(&self->source);
	*refusal = EPERM;
	return true;
}

static bool demand(struct ptrace_source *self, struct adoption adoption, struct error *err)
{
	int refusal;

	if (!request(self, adoption, &refusal, err))
		return false;
	return !refusal || fail(err, "%s. Nor can tr sample with ptrace, which is refused too: %s",
				self->reason.text, ptrace_explain(adoption.pid, refusal).text);
}

static bool attach_target(struct ptrace_source *self, struct error *err)
{
	AUTO(task_list_free) struct task_list threads = {};
	uint32_t pid = 0;

	if (!target_threads(&self->sampling->target, &threads))
		return fail_memory(err);
	vec_each (task, &threads) {
		struct adoption adoption = { .pid = (pid_t)task->pid, .origin = ORIGIN_ADOPTED };

		if (task->pid != pid &&
		    (!demand(self, adoption, err) ||
		     !pipeline_adopt(self->pipeline, task->pid, task->tid, err)))
			return false;
		pid = task->pid;
	}
	return pid || fail(err, "there is nothing to record: all that was named has ended");
}

static bool ptrace_attach(struct event_source *source, pid_t pid, struct error *err)
{
	struct ptrace_source *self = ptrace_of(source);

	if (self->is_standby)
		return true;
	if (target_is_command(&self->sampling->target) ?
		    !demand(self, (struct adoption){ .pid = pid, .origin = ORIGIN_COMMAND }, err) :
		    !attach_target(self, err))
		return false;
	return self->is_described || describe(self, err);
}

bool ptrace_demand(struct event_source *source, pid_t pid, const char *reason, struct error *err)
{
	struct ptrace_source *self = ptrace_of(source);

	error_set(&self->reason, "%s", reason);
	return demand(self, (struct adoption){ .pid = pid, .origin = ORIGIN_COMMAND }, err);
}

bool ptrace_adopt(struct event_source *source, pid_t pid, bool is_spawner, int *refusal,
		  struct error *err)
{
	struct ptrace_source *self = ptrace_of(source);
	struct adoption adoption = { .pid = pid,
				     .origin = is_spawner ? ORIGIN_SPAWNER : ORIGIN_ADOPTED };

	return request(self, adoption, refusal, err);
}

bool ptrace_stand_in(struct event_source *source, pid_t pid, size_t reach, size_t loose_bytes,
		     int *refusal, struct error *err)
{
	struct adoption adoption = {
		.pid = pid, .origin = ORIGIN_DEEP, .reach = reach, .loose_bytes = loose_bytes
	};

	return request(ptrace_of(source), adoption, refusal, err);
}

struct capture *ptrace_next_stop(struct event_source *source, uint64_t time)
{
	struct ptrace_source *self = ptrace_of(source);

	if (self->stops_taken == self->stops.len || self->stops.at[self->stops_taken]->time > time)
		return NULL;
	return self->stops.at[self->stops_taken++];
}

static bool keep_stop(struct ptrace_source *self, const struct capture *capture, struct error *err)
{
	struct capture *copy = capture_copy(capture);

	vec_drop_front(&self->stops, self->stops_taken);
	self->stops_taken = 0;
	if (copy && vec_push(&self->stops, copy))
		return true;
	free(copy);
	return fail_memory(err);
}

static bool ptrace_watch(struct event_source *source, struct source_wait *wait)
{
	const struct ptrace_source *self = ptrace_of(source);
	/* A tracer that sends after every stop would wake us as often. */
	bool is_polled = self->settings.sampler.tells_holds && !is_idle(self) && !source->lag_ns;

	if (self->is_holding || is_polled)
		wait->timeout_ms = MIN(wait->timeout_ms, self->is_holding ? 1 : PROMPT_MS);
	return !self->tracer || self->is_holding || is_polled ||
	       source_wait_add(wait, self->socket);
}

static bool put_samples(struct ptrace_source *self, struct tracer_message *message,
			struct error *err)
{
	struct pipeline *pipeline = self->pipeline;
	struct loss_record loss = { .kind = LOSS_SAMPLES,
				    .event = message->capture.event,
				    .count = message->count };

	if (message->stands_in)
		return message->kind == MESSAGE_LOSS || keep_stop(self, &message->capture, err);
	if (message->state == STATE_RUNNING) /* a lost sample is taken to be of one period */
		loss.count = message->capture.weight / self->settings.sampler.period_ns;
	if (message->kind == MESSAGE_LOSS)
		return sink_loss(&pipeline->sink, message->time, loss, err);
	for (uint64_t i = 0; i < message->count; i++)
		if (self->is_standby ? !pipeline_defer_sample(pipeline, &message->capture, err) :
				       !pipeline_sample(pipeline, &message->capture, err))
			return false;
	return true;
}

static bool point_into_tail(struct ptrace_source *self, struct tracer_message *message,
			    const uint8_t *tail)
{
	struct capture *capture = &message->capture;
	struct unwind_state *user = &capture->user;
	size_t chain_size = capture->user_chain.len * sizeof(*self->chain.at);

	user->stack = tail;
	user->other.bytes = tail + user->stack_size;
	capture->runtime_frames.at = tail + message->tail_size - capture->runtime_frames.left;
	if (!vec_reserve(&self->chain, capture->user_chain.len + 1))
		return false;
	capture->user_chain.at =
		memcpy(self->chain.at, capture->runtime_frames.at - chain_size, chain_size);
	return true;
}

static bool take_samples(struct ptrace_source *self, struct tracer_message *message,
			 const uint8_t *tail, struct error *err)
{
	struct capture *capture = &message->capture;

	capture->time = message->time;
	capture->user.arch = message->word ? arch_of_host(message->word) : NULL;
	if (message->kind != MESSAGE_LOSS && !point_into_tail(self, message, tail))
		return fail_memory(err);
	if (message->kind == MESSAGE_HOLDER)
		return holds_note(&self->holds, self->pipeline, message, err);
	if (message->state == STATE_BLOCKED) {
		holds_complete(&self->holds, capture->tid, &message->cause);
		capture->cause = &message->cause;
		/* The time is an estimate, and must not come before the end of the child. */
		if (message->cause.waker.kind != WAKER_CHILD)
			capture->time = MIN(message->ended_at, message->time);
	}
	if (message->state != STATE_RUNNING) {
		capture_set_waiting(capture, self->sampling, message->state);
		return put_samples(self, message, err);
	}
	self->cpu_ns += message->count * capture->weight;
	attributes_put(&capture->attributes, ATTRIBUTE_SAMPLER, SAMPLER_PTRACE);
	/* cpu-clock and task-clock are the same here. */
	for (capture->event = 0; capture->event < self->sampling->events.len; capture->event++)
		if (self->sampling->events.at[capture->event].kind->counts_time &&
		    !put_samples(self, message, err))
			return false;
	return true;
}

/* Both to the user and to the trace's readers. */
static bool tell_once(struct ptrace_source *self, bool *has_told, const char *program,
		      const char *what, struct error *err)
{
	struct error caveat;

	if (*has_told)
		return true;
	*has_told = true;
	error_set(&caveat, "%s %s", program, what);
	tell_warning(self->listener, "%s", caveat.text);
	return pipeline_caveat(self->pipeline, "", caveat.text, err);
}

static bool take_message(struct ptrace_source *self, struct tracer_message *message,
			 const uint8_t *tail, struct error *err)
{
	switch (message->kind) {
	case MESSAGE_CHANGE:
		message->change.time = message->time;
		message->change.command = message->tail_size ? (const char *)tail : NULL;
		if (message->change.kind == CHANGE_EXIT)
			holds_forget(&self->holds, message->change.tid);
		return pipeline_change(self->pipeline, &message->change, err);
	case MESSAGE_MAPPING:
		message->mapping.time = message->time;
		message->mapping.name = (const char *)tail;
		return pipeline_map(self->pipeline, &message->mapping, err);
	case MESSAGE_SAMPLES:
	case MESSAGE_HOLDER:
	case MESSAGE_LOSS:
		return take_samples(self, message, tail, err);
	case MESSAGE_RELEASED:
		return tell_once(
			self, &self->has_told_released, (const char *)tail,
			"and its children have no samples, as tracing would take its set-uid privileges; record as root",
			err);
	case MESSAGE_DEPRIVED:
		return tell_once(
			self, &self->has_told_deprived, (const char *)tail,
			"ran without its set-uid privileges, as any traced program does; record as root",
			err);
	case MESSAGE_IDLE:
		self->idle_after = message->count;
		return true;
	case MESSAGE_END:
		self->has_ended = true;
		return true;
	default:
		return true;
	}
}

static bool take_inbox(struct ptrace_source *self, uint64_t until, struct error *err)
{
	struct cursor in = cursor_over(self->inbox.at, self->inbox.len);
	size_t taken = 0;

	for (;; taken = self->inbox.len - in.left) {
		struct tracer_message message;
		struct cursor tail;

		cursor_copy(&in, &message, sizeof(message));
		tail = cursor_take(&in, message.tail_size);
		self->is_holding = !in.overran && message.time > until;
		if (in.overran || self->is_holding)
			break;
		self->time = MAX(self->time, message.time);
		if (!take_message(self, &message, tail.at, err))
			return false;
	}
	vec_drop_front(&self->inbox, taken);
	return true;
}

/* Takes messages up to a time, or until there are no more to be had with these flags. */
static bool receive(struct ptrace_source *self, uint64_t until, int flags, struct error *err)
{
	while (take_inbox(self, until, err)) {
		uint8_t *room = buffer_room(&self->inbox, READ_SIZE);
		ssize_t size;

		if (!room)
			return fail_memory(err);
		if (self->is_holding)
			return true;
		size = TEMP_FAILURE_RETRY(recv(self->socket, room, READ_SIZE, flags));
		if (size < 0)
			return errno == EAGAIN || fail_errno(err, "cannot hear the tracer");
		if (!size)
			return self->has_ended || fail(err, TRACER_IS_GONE);
		self->inbox.len += size;
	}
	return false;
}

static bool ptrace_drain(struct event_source *source, uint64_t until, struct error *err)
{
	struct ptrace_source *self = ptrace_of(source);
	bool is_behind = self->tracer && atomic_load(self->settings.is_behind);

	if (self->tracer && !receive(self, until, MSG_DONTWAIT, err))
		return false;
	if (!is_behind || self->is_holding)
		self->time = MAX(self->time, until);
	source->lag_ns = until - MIN(until, self->time);
	source->is_deserted =
		is_idle(self) && !self->is_standby && !target_is_command(&self->sampling->target);
	return true;
}

static bool ptrace_conclude(struct event_source *source, uint64_t run, struct error *err)
{
	struct ptrace_source *self = ptrace_of(source);

	self->is_concluded = true;
	shutdown(self->request_fd, SHUT_WR);
	if (self->tracer && !receive(self, UINT64_MAX, 0, err))
		return false;
	self->time = monotonic_ns();
	for (size_t i = 0; !self->is_standby && i < self->sampling->events.len; i++) {
		struct record count = { .type = RECORD_COUNT,
					.time = self->time,
					.count = {
						.run = run, .event = i, .count = self->cpu_ns } };

		if (!pipeline_record(self->pipeline, &count, err))
			return false;
	}
	return true;
}

static void ptrace_free(struct event_source *source)
{
	ptrace_detach(source);
	buffer_free(&ptrace_of(source)->inbox);
	vec_free(&ptrace_of(source)->chain);
	vec_free(&ptrace_of(source)->stops);
	free(source);
}

static bool check_sampling(const struct sampling *sampling, const struct probe_plan *probes,
			   const char *reason, struct error *err)
{
	if (!REGISTERS_ARE_SUPPORTED)
		return fail(err, "%s (only on x86-64 can tr sample with ptrace instead)", reason);
	if (target_is_wide(&sampling->target) || sampling->target.cpus.len)
		return fail(err, "-a, -C and --cgroup need perf events: %s", reason);
	if (probes->events.len)
		return fail(err, "%s needs perf events: %s", probes->events.at[0]->name, reason);
	vec_each (event, &sampling->events)
		if (!event->kind->counts_time || event->no_kernel || event->no_user)
			return fail(
				err,
				"%s needs perf events, and only plain cpu-clock does without: %s",
				event->name, reason);
	if (sampling_period(sampling) < SHORTEST_PERIOD_NS)
		return fail(err, "more than %d samples a second need perf events: %s",
			    (int)(NS_PER_SECOND / SHORTEST_PERIOD_NS), reason);
	return true;
}

static struct ptrace_source *source_new(const struct source_setup *setup, struct error *err)
{
	static const struct source_ops ops = { .attach = ptrace_attach,
					       .watch = ptrace_watch,
					       .drain = ptrace_drain,
					       .conclude = ptrace_conclude,
					       .detach = ptrace_detach,
					       .free = ptrace_free };
	const struct sampling *sampling = setup->sampling;
	struct ptrace_source *self = malloc(sizeof(*self));

	if (!self) {
		error_set_memory(err);
		return NULL;
	}
	*self = (struct ptrace_source){ .source = { .ops = &ops },
					.sampling = sampling,
					.pipeline = setup->pipeline,
					.listener = setup->listener,
					.settings.target = &sampling->target,
					.request_fd = -1,
					.socket = -1 };
	self->settings.sampler = (struct sampler_settings){
		.period_ns = MAX(sampling_period(sampling), SHORTEST_PERIOD_NS),
		.stack_bytes = sampling_stack_bytes(sampling),
		.arguments = setup->pipeline->objects.host.arguments,
		.on_cpu = sampling->events.len,
	};
	return self;
}

struct event_source *ptrace_source_new(const struct source_setup *setup, const char *reason,
				       struct error *err)
{
	const struct sampling *sampling = setup->sampling;
	struct ptrace_source *self = check_sampling(sampling, setup->probes, reason, err) ?
					     source_new(setup, err) :
					     NULL;

	if (!self)
		return NULL;
	error_set(&self->reason, "%s", reason);
	self->settings.sampler.off_cpu = sampling->off_cpu;
	self->settings.follows_calls = events_have_action(&sampling->events, MARK_TAKES_STACK);
	return &self->source;
}

struct event_source *ptrace_standby_new(const struct source_setup *setup,
					const struct invitation *invitation, struct error *err)
{
	struct ptrace_source *self = source_new(setup, err);

	if (!self)
		return NULL;
	self->is_standby = true;
	self->settings.invitation = invitation;
	self->settings.sampler.is_beside_perf = !invitation;
	self->settings.sampler.tells_holds = setup->sampling->off_cpu;
	return &self->source;
}
