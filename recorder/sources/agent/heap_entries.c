#include "recorder/sources/agent/heap_entries.h"

#include <errno.h>
#include <signal.h>

#include "agent/heap_entry.h"
#include "recorder/process/proc.h"

/* No address is higher, and sums of such sizes do not wrap. */
#define LARGEST_BLOCK (UINT64_C(1) << 57)
#define HIGHEST_TID (1 << 22)

static const struct source_setup *setup_of(const struct letter_reader *reader)
{
	return reader->census.fallback->setup;
}

static bool defer(const struct letter_reader *reader, uint64_t time,
		  struct heap_operation operation, struct capture *capture, struct error *err)
{
	return timeline_defer(
		&setup_of(reader)->pipeline->timeline,
		(struct deferred_event){ .time = time, .capture = capture, .heap = operation },
		err);
}

static bool tell(const struct letter_reader *reader, const struct agent_letter *batch,
		 const char *what, struct error *err)
{
	return ledger_caveat(&setup_of(reader)->pipeline->ledger,
			     path_printf("the heap of %s %s", batch->message.comm, what).text, err);
}

static bool take_start(const struct letter_reader *reader, const struct agent_letter *batch,
		       const struct heap_entry *entry, struct error *err)
{
	static const char *const lacks[SIGHT_COUNT] = {
		[SIGHT_OWN_ALLOCATOR] =
			"cannot be seen, as it has a malloc of its own; only the pages that it maps are counted",
		[SIGHT_NONE] = "cannot be seen, as its calls of malloc could not be diverted",
	};

	return defer(reader, entry->time,
		     (struct heap_operation){ .action = HEAP_FOLLOW, .pid = batch->message.pid },
		     NULL, err) &&
	       (entry->size >= SIGHT_COUNT || !lacks[entry->size] ||
		tell(reader, batch, lacks[entry->size], err));
}

static struct cursor take_changes(uint8_t *mirror, const struct heap_origin *origin,
				  struct cursor *in)
{
	if (origin->stack_size > MIRROR_SIZE)
		cursor_spoil(in);
	for (size_t i = 0; !in->overran && i * PIECE_SIZE < origin->stack_size; i++) {
		size_t depth = MIN((i + 1) * PIECE_SIZE, origin->stack_size);

		if (origin->changed[i / 64] >> i % 64 & 1)
			cursor_copy(in, mirror + MIRROR_SIZE - depth, depth - i * PIECE_SIZE);
	}
	return in->overran ?
		       *in :
		       cursor_over(mirror + MIRROR_SIZE - origin->stack_size, origin->stack_size);
}

/* It spoils `in` if that makes no sense. */
static bool take_origin(const struct letter_reader *reader, struct agent_process *process,
			struct heap_operation operation, const struct heap_entry *entry,
			struct cursor *in, struct error *err)
{
	static const unsigned numbers[HEAP_REGISTER_COUNT] = HEAP_REGISTERS;
	struct capture capture = { .time = entry->time,
				   .pid = operation.pid,
				   .tid = entry->tid,
				   .has_stack = true,
				   .is_in_agent = true,
				   .user.arch = &arch_x86_64 };
	struct heap_origin origin;
	struct cursor stack;

	cursor_copy(in, &origin, sizeof(origin));
	capture.runtime_frames = cursor_take(in, origin.python_size);
	if (!process->mirror && !(process->mirror = calloc(1, MIRROR_SIZE)))
		return fail_memory(err);
	stack = origin.is_mirrored ? take_changes(process->mirror, &origin, in) :
				     cursor_take(in, origin.stack_size);
	if (in->overran || origin.cpu > UINT16_MAX ||
	    (origin.weight | origin.old | origin.old_size) >= LARGEST_BLOCK ||
	    (operation.action != HEAP_ALLOCATE && !operation.size)) {
		cursor_spoil(in);
		return true;
	}
	for (size_t i = 0; i < HEAP_REGISTER_COUNT; i++)
		unwind_state_set(&capture.user, numbers[i], origin.registers[i]);
	capture.weight = origin.weight;
	capture.cpu = origin.cpu;
	capture.ip = capture.user.registers.value[arch_x86_64.pc];
	capture.user.stack_address = capture.user.registers.value[arch_x86_64.sp];
	capture.user.stack = stack.at;
	capture.user.stack_size = stack.left;
	operation.old = range_of(origin.old, origin.old_size);
	return defer(reader, entry->time, operation, &capture, err);
}

static bool take_entry(const struct letter_reader *reader, struct agent_process *process,
		       const struct agent_letter *batch, const struct heap_entry *entry,
		       struct cursor *in, struct error *err)
{
	static const enum heap_action actions[ENTRY_KINDS] = {
		[ENTRY_STOP] = HEAP_FORGET,	  [ENTRY_FREE] = HEAP_FREE,
		[ENTRY_UNMAP] = HEAP_UNMAP,	  [ENTRY_ALLOCATE] = HEAP_ALLOCATE,
		[ENTRY_MAP] = HEAP_MAP,		  [ENTRY_REMAP] = HEAP_REMAP,
		[ENTRY_MAP_FILE] = HEAP_MAP_FILE,
	};
	struct heap_operation operation = { .action = actions[entry->kind],
					    .pid = batch->message.pid,
					    .block = entry->block,
					    .size = entry->size };

	if (entry->kind == ENTRY_EXIT)
		return true;
	if (entry->kind == ENTRY_UNCOUNTED)
		return tell(
			reader, batch,
			"lacks what it keeps in reserved addresses (MAP_NORESERVE, or PROT_NONE "
			"and then mprotect), as an allocator that is linked in does",
			err);
	if (entry->kind == ENTRY_START) {
		free(process->mirror);
		process->mirror = NULL;
		return take_start(reader, batch, entry, err);
	}
	if (entry->kind >= ENTRY_ALLOCATE)
		return take_origin(reader, process, operation, entry, in, err);
	if (entry->kind == ENTRY_UNMAP)
		operation.old = range_of(entry->block, entry->size);
	return defer(reader, entry->time, operation, NULL, err) &&
	       (entry->kind != ENTRY_STOP ||
		tell(reader, batch,
		     "was followed only until the agent had to leave, as for a seccomp filter "
		     "or mlockall",
		     err));
}

bool entries_take(struct letter_reader *reader, struct agent_process *process,
		  const struct agent_letter *batch, struct error *err)
{
	struct cursor in = batch->stack;
	struct heap_entry entry;

	if (!setup_of(reader)->sampling->has_heap)
		return true;
	while (in.left && !in.overran) {
		cursor_copy(&in, &entry, sizeof(entry));
		if (in.overran || entry.kind >= ENTRY_KINDS || !entry.tid ||
		    entry.tid > HIGHEST_TID ||
		    (entry.kind >= ENTRY_ALLOCATE && (entry.block | entry.size) >= LARGEST_BLOCK)) {
			cursor_spoil(&in);
			break;
		}
		entry.time = letters_true_time(reader, process, entry.time, 0);
		process->heap_time = entry.time = MAX(entry.time, process->heap_time);
		if (!take_entry(reader, process, batch, &entry, &in, err))
			return false;
	}
	reader->has_garbled_entries |= in.overran;
	return true;
}

void entries_find_ended(struct letter_reader *reader)
{
	map_each (entry, &reader->census.processes) {
		struct agent_process *process = entry->value.pointer;

		process->has_ended =
			process->heap_time && kill((pid_t)process->pid, 0) != 0 && errno == ESRCH;
	}
}

bool entries_end_processes(struct letter_reader *reader, struct error *err)
{
	map_each (entry, &reader->census.processes) {
		struct agent_process *process = entry->value.pointer;
		uint64_t time = reader->census.fallback->perf ?
					reader->round.end :
					MAX(process->heap_time, reader->round.start);

		if (!process->has_ended)
			continue;
		if (!defer(reader, time,
			   (struct heap_operation){ .action = HEAP_END, .pid = process->pid }, NULL,
			   err))
			return false;
		process->heap_time = 0;
	}
	return true;
}
