#include "recorder/sources/agent/letters.h"
#include "recorder/process/command_line.h"

#include <sys/mman.h>
#include <xxhash.h>

#include "base/time_namespace.h"
#include "recorder/process/proc.h"
#include "recorder/sources/agent/heap_entries.h"
#include "recorder/sources/perf/source.h"

/* A thread may be kept from finishing its message for so long. */
#define LONGEST_DELAY_NS NS_PER_SECOND
#define FIRST_REST_NS (40 * NS_PER_MS)

static struct pipeline *pipeline_of(const struct letter_reader *reader)
{
	return reader->census.fallback->setup->pipeline;
}

/* A time that cannot be is of another time namespace. */
uint64_t letters_true_time(const struct letter_reader *reader, struct agent_process *process,
			   uint64_t told, uint32_t parent_pid)
{
	struct range round = reader->round;
	uint64_t time = told - monotonic_offset_ns();

	if (!process->has_clock_offset &&
	    (time > round.end || time + LONGEST_DELAY_NS < round.start))
		process->has_clock_offset = time_namespace_offset(
			(pid_t)process->pid, (pid_t)parent_pid, &process->clock_offset);
	if (process->has_clock_offset)
		time = told - process->clock_offset;
	/* Another thread may have been quicker to bring the mappings that this one needs too. */
	return MIN(MAX(MAX(time, process->mapped_at), round.start), round.end);
}

static bool announce_with(const struct letter_reader *reader, const struct agent_message *message,
			  enum change_kind kind, const char *command, struct error *err)
{
	struct change change = { .time = message->time,
				 .kind = kind,
				 .pid = message->pid,
				 .tid = message->tid,
				 .parent_pid = message->parent_pid,
				 .parent_tid = message->parent_pid,
				 .command = command,
				 .sampler = SAMPLER_AGENT };

	memcpy(change.comm, message->comm, COMM_SIZE);
	/* perf events tell of tasks themselves, and have only to leave these to us. */
	return (kind == CHANGE_SAMPLER) != !!reader->census.fallback->perf ||
	       pipeline_change(pipeline_of(reader), &change, err);
}

static bool announce(const struct letter_reader *reader, const struct agent_message *message,
		     enum change_kind kind, struct error *err)
{
	return announce_with(reader, message, kind, NULL, err);
}

static bool announce_exec(const struct letter_reader *reader, const struct agent_letter *letter,
			  struct error *err)
{
	const struct agent_message *message = &letter->message;
	AUTO(command_line_free) struct command_line line = COMMAND_LINE_INIT;
	AUTO_FREE char *command = NULL;

	command_line_adopt(&line, message->pid, message->comm, letter->stack);
	command = command_line_text(&line, message->comm,
				    &pipeline_of(reader)->objects.host.arguments);
	return announce_with(reader, message, CHANGE_EXEC, command, err);
}

static bool take_start(struct letter_reader *reader, struct agent_task *task, bool is_known,
		       const struct agent_letter *letter, struct error *err)
{
	const struct agent_message *message = &letter->message;
	bool is_program = message->kind == AGENT_PROGRAM;

	close_fd(&task->trigger.fd);
	task->was_sampled = task->is_gone = false;
	memcpy(task->comm, message->comm, COMM_SIZE);
	if (message->kind == AGENT_THREAD)
		return announce(reader, message, CHANGE_FORK, err) &&
		       announce(reader, message, CHANGE_COMM, err);
	census_renew(task->process);
	if (message->flags & AGENT_IS_ANNOUNCED)
		return true;
	return ((is_program && is_known) || announce(reader, message, CHANGE_FORK, err)) &&
	       (!is_program || announce_exec(reader, letter, err)) &&
	       announce(reader, message, CHANGE_SAMPLER, err);
}

struct maps_update {
	struct pipeline *pipeline;
	const struct map *old;
	struct map seen;
	uint64_t time;
	struct error *err;
};

static bool take_mapping(void *context, const struct mapping *given)
{
	struct maps_update *scan = context;
	struct mapping mapping = *given;
	uint64_t numbers[] = { mapping.range.end, mapping.offset, mapping.device, mapping.inode };
	uint64_t hash = XXH3_64bits_withSeed(mapping.name, strlen(mapping.name),
					     XXH3_64bits(numbers, sizeof(numbers)));

	mapping.time = scan->time;
	if (mapping.range.start >= mapping.range.end)
		return true;
	if (!map_put(&scan->seen, mapping.range.start, hash, 1))
		return fail_memory(scan->err);
	return map_get(scan->old, mapping.range.start, hash) ||
	       pipeline_map(scan->pipeline, &mapping, scan->err);
}

/* After a chroot, or with no descriptor left, the agent cannot read them, and we try instead. */
static bool take_mappings(const struct letter_reader *reader, struct agent_process *process,
			  const struct agent_letter *letter, struct error *err)
{
	const struct agent_message *message = &letter->message;
	const uint8_t *end =
		letter->maps.left ? memrchr(letter->maps.at, '\n', letter->maps.left) : NULL;
	AUTO_FREE char *text =
		end ? strndup((const char *)letter->maps.at, end - letter->maps.at) : NULL;
	struct maps_update scan = { .pipeline = pipeline_of(reader),
				    .old = &process->mappings,
				    .time = message->time,
				    .err = err };
	bool done;

	if (message->flags & AGENT_HAS_UNLOADED)
		map_free(&process->mappings);
	done = text ? proc_parse_mappings(
			      text, (struct mapping){ .pid = message->pid, .tid = message->tid },
			      PROT_EXEC, take_mapping, &scan) :
		      proc_each_mapping(message->pid, message->tid, PROT_EXEC, take_mapping, &scan);
	map_free(&process->mappings);
	process->mappings = scan.seen;
	process->mapped_at = scan.time;
	return done;
}

static bool put_sample(struct letter_reader *reader, const struct agent_letter *letter,
		       struct error *err)
{
	const struct sampling *sampling = reader->census.fallback->setup->sampling;
	const struct agent_message *message = &letter->message;
	const struct arch *arch = &arch_x86_64;
	struct capture capture = { .time = message->time,
				   .weight = message->weight,
				   .cpu = message->cpu,
				   .pid = message->pid,
				   .tid = message->tid,
				   .ip = message->registers[arch->pc],
				   .has_stack = sampling->call_graph,
				   .runtime_frames = letter->python };

	if (capture.has_stack) {
		capture.user = (struct unwind_state){ .arch = arch,
						      .stack_address = message->registers[arch->sp],
						      .stack = letter->stack.at,
						      .stack_size = letter->stack.left };
		capture.user.other = (struct stack_piece){ .address = message->other_address,
							   .bytes = letter->other.at,
							   .size = letter->other.left };
		for (unsigned i = 0; i < AGENT_REGISTERS; i++)
			unwind_state_set(&capture.user, i, message->registers[i]);
	}
	attributes_put(&capture.attributes, ATTRIBUTE_SAMPLER, SAMPLER_AGENT);
	for (; capture.event < sampling->events.len; capture.event++)
		if (sampling->events.at[capture.event].kind->counts_time &&
		    !pipeline_defer_sample(pipeline_of(reader), &capture, err))
			return false;
	return true;
}

/* That is not worth trying for a short program, and fails while tasks are being made. */
static bool rest_clocks(struct event_source *perf, struct agent_process *process, uint64_t weight,
			struct error *err)
{
	process->spent_ns += weight;
	if (process->spent_ns < MAX(4 * process->rested_at_ns, FIRST_REST_NS))
		return true;
	process->rested_at_ns = process->spent_ns;
	return perf_source_rest_clocks(perf, process->pid, err);
}

static bool take_sample(struct letter_reader *reader, struct agent_task *task,
			const struct agent_letter *letter, struct error *err)
{
	const struct agent_message *message = &letter->message;
	struct event_source *perf = reader->census.fallback->perf;

	if (task->process->is_traced)
		return true;
	if (reader->trigger_ns && !task->was_sampled)
		task->trigger = trigger_open(message, reader->trigger_ns);
	trigger_renew(&task->trigger, message->perf_signals);
	task->was_sampled = true;
	task->process->timed_ns += message->timed_ns;
	if (!streq(task->comm, message->comm) && !announce(reader, message, CHANGE_COMM, err))
		return false;
	memcpy(task->comm, message->comm, COMM_SIZE);
	if (perf ? !rest_clocks(perf, task->process, message->weight, err) :
		   (message->flags & AGENT_HAS_NEW_CODE) &&
			    !take_mappings(reader, task->process, letter, err))
		return false;
	return put_sample(reader, letter, err);
}

/* These may come from a process whose threads the census knows nothing of. */
static bool take_heap(struct letter_reader *reader, struct agent_letter *letter, struct error *err)
{
	struct agent_message *message = &letter->message;
	struct agent_process *process = census_process(&reader->census, message->pid);

	if (!process)
		return fail_memory(err);
	process->was_offered |= message->flags & AGENT_IS_HEAP_ONLY;
	if (message->kind == AGENT_HEAP)
		return entries_take(reader, process, letter, err);
	message->time = letters_true_time(reader, process, message->time, 0);
	return !(message->flags & AGENT_HAS_NEW_CODE) ||
	       take_mappings(reader, process, letter, err);
}

bool letters_take(struct letter_reader *reader, struct agent_letter *letter, struct error *err)
{
	struct agent_message *message = &letter->message;
	bool is_known = map_get(&reader->census.processes, message->pid, 0);
	struct agent_task *task;

	if (message->kind == AGENT_HEAP || message->kind == AGENT_MAPPINGS)
		return take_heap(reader, letter, err);
	if (message->kind == AGENT_HAND_OVER_CHILD)
		return census_hand_over_child(&reader->census, message->tid, err);
	if (message->kind == AGENT_HAND_OVER)
		message->tid = message->pid;
	task = census_task(&reader->census, message->pid, message->tid);
	if (!task)
		return fail_memory(err);
	message->time =
		letters_true_time(reader, task->process, message->time, message->parent_pid);
	if (message->kind == AGENT_SAMPLE)
		return take_sample(reader, task, letter, err);
	if (message->kind != AGENT_HAND_OVER)
		return take_start(reader, task, is_known, letter, err);
	return (is_known || announce(reader, message, CHANGE_FORK, err)) &&
	       census_hand_over(&reader->census, message->pid, err);
}
