#include "recorder/core/ledger.h"

#include <search.h>
#include <xxhash.h>

#include "format/heap.h"

#define PAGE 4096
/* A build may run any number of programs that cannot be entered. */
#define MOST_CAVEATS 8

struct shared_stack {
	uint64_t hash;
	size_t users, depth;
	enum stack_end end;
	struct frame frames[];
};

struct ledger_block {
	struct range pages; /* empty unless it is a mapping */
	uint64_t key, size, weight;
	uint32_t number, tid, cpu;
	char comm[COMM_SIZE];
	struct shared_stack *stack;
};

static bool is_stack_of(const struct shared_stack *stack, const struct sample *sample)
{
	bool is_same = stack->depth == sample->depth && stack->end == sample->end;

	for (size_t i = 0; is_same && i < stack->depth; i++)
		is_same = frame_equal(&stack->frames[i], &sample->frames[i]);
	return is_same;
}

/* One whose hash is taken by another is not shared. */
static struct shared_stack *hold_stack(struct ledger *ledger, const struct sample *sample)
{
	size_t size = sample->depth * sizeof(*sample->frames);
	struct shared_stack *known, *stack;
	uint64_t hash = 0;

	for (size_t i = 0; i < sample->depth; i++)
		hash = (hash << 7 | hash >> 57) * 5 + sample->frames[i].offset +
		       (frame_tag(&sample->frames[i]) << 40);
	known = map_get_pointer(&ledger->stacks, hash, 0);
	if (known && is_stack_of(known, sample)) {
		known->users++;
		return known;
	}
	stack = malloc(sizeof(*stack) + size);
	if (!stack || (!known && !map_put_pointer(&ledger->stacks, hash, 0, stack))) {
		free(stack);
		return NULL;
	}
	*stack = (struct shared_stack){
		.hash = hash, .users = 1, .depth = sample->depth, .end = sample->end
	};
	if (size)
		memcpy(stack->frames, sample->frames, size);
	return stack;
}

static void release_stack(struct ledger *ledger, struct shared_stack *stack)
{
	if (!stack || --stack->users)
		return;
	if (map_get_pointer(&ledger->stacks, stack->hash, 0) == stack)
		map_remove(&ledger->stacks, stack->hash, 0);
	free(stack);
}

static bool is_mapping(const struct ledger_block *block)
{
	return block->pages.end;
}

/* Ranges that overlap are equal. */
static int compare_pages(const void *left, const void *right)
{
	const struct range *a = left, *b = right;

	return a->end <= b->start ? -1 : a->start >= b->end;
}

static struct ledger_block *find_mapping(const struct ledger_process *process, struct range pages)
{
	struct ledger_block **found = tfind(&pages, &process->mappings, compare_pages);

	return found ? *found : NULL;
}

static bool write_block(struct ledger *ledger, uint64_t time, uint32_t pid,
			const struct ledger_block *block, enum heap_change change,
			struct error *err)
{
	struct thread_record thread = {
		.pid = pid, .tid = block->tid, .comm = block->comm, .run = ledger->sink->run.run
	};
	struct sample sample = { .time = time,
				 .weight = block->weight,
				 .event = ledger->first_event + (change == HEAP_KEPT),
				 .cpu = block->cpu,
				 .end = block->stack->end,
				 .thread = &thread,
				 .frames = block->stack->frames,
				 .depth = block->stack->depth };

	if (ledger->sink->is_full)
		return true;
	for (size_t i = 0; change == HEAP_KEPT && i < sample.depth; i++)
		if (!sink_restate_frame(ledger->sink, &sample.frames[i], err))
			return false;
	attributes_put(&sample.attributes, ATTRIBUTE_BLOCK, block->number);
	attributes_put(&sample.attributes, ATTRIBUTE_SIZE, block->size);
	ledger->sink->totals.allocations += change == HEAP_ALLOCATED;
	return sink_sample(ledger->sink, &sample, err);
}

static bool write_gone(struct ledger *ledger, uint64_t time, uint32_t pid, uint32_t number,
		       enum heap_change change, struct error *err)
{
	struct thread_record thread = { .pid = pid, .comm = "", .run = ledger->sink->run.run };
	struct sample sample = { .time = time,
				 .event = ledger->first_event + 2,
				 .end = STACK_NOT_TAKEN,
				 .thread = &thread };

	attributes_put(&sample.attributes, ATTRIBUTE_CHANGE, change);
	attributes_put(&sample.attributes, ATTRIBUTE_BLOCK, number);
	return ledger->sink->is_full || sink_sample(ledger->sink, &sample, err);
}

/* It takes over the model's hold on its stack. */
static bool add_block(struct ledger *ledger, uint64_t time, struct ledger_process *process,
		      struct ledger_block model, enum heap_change change, struct error *err)
{
	struct indices *spare = &ledger->spare_numbers;
	struct ledger_block *block = model.stack ? malloc(sizeof(*block)) : NULL;

	if (!block || !map_put_pointer(&process->blocks, model.key, is_mapping(&model), block)) {
		release_stack(ledger, model.stack);
		free(block);
		return fail_memory(err);
	}
	*block = model;
	block->number = spare->len ? spare->at[--spare->len] : ++ledger->numbers;
	process->bytes += block->weight;
	process->most_bytes = MAX(process->most_bytes, process->bytes);
	ledger->most_bytes = MAX(ledger->most_bytes, process->bytes);
	if (is_mapping(block) && !tsearch(block, &process->mappings, compare_pages))
		return fail_memory(err);
	return write_block(ledger, time, process->pid, block, change, err);
}

static void free_block(struct ledger *ledger, struct ledger_process *process,
		       struct ledger_block *block)
{
	if (is_mapping(block))
		tdelete(block, &process->mappings, compare_pages);
	process->bytes -= block->weight;
	release_stack(ledger, block->stack);
	free(block);
}

static bool end_block(struct ledger *ledger, uint64_t time, const struct ledger_process *process,
		      const struct ledger_block *block, enum heap_change change, struct error *err)
{
	return (vec_push(&ledger->spare_numbers, block->number) || fail_memory(err)) &&
	       write_gone(ledger, time, process->pid, block->number, change, err);
}

static bool remove_block(struct ledger *ledger, uint64_t time, struct ledger_process *process,
			 struct ledger_block *block, struct error *err)
{
	bool done = end_block(ledger, time, process, block, HEAP_FREED, err);

	map_remove(&process->blocks, block->key, is_mapping(block));
	free_block(ledger, process, block);
	return done;
}

static bool keep_part(struct ledger *ledger, uint64_t time, struct ledger_process *process,
		      struct ledger_block part, struct range pages, struct error *err)
{
	if (pages.start >= pages.end)
		return true;
	part.size = part.weight = MIN(pages.end, part.key + part.size) - pages.start;
	part.pages = pages;
	part.key = pages.start;
	part.stack->users++;
	return add_block(ledger, time, process, part, HEAP_KEPT, err);
}

static bool unmap(struct ledger *ledger, uint64_t time, struct ledger_process *process,
		  struct range pages, struct error *err)
{
	bool done = true;

	for (struct ledger_block *block;
	     done && pages.start < pages.end && (block = find_mapping(process, pages));) {
		struct ledger_block was = *block;
		struct range before = { .start = was.pages.start, .end = pages.start };
		struct range after = { .start = pages.end, .end = was.pages.end };

		was.stack->users++;
		done = remove_block(ledger, time, process, block, err) &&
		       keep_part(ledger, time, process, was, before, err) &&
		       keep_part(ledger, time, process, was, after, err);
		release_stack(ledger, was.stack);
	}
	return done;
}

static void free_blocks(struct ledger *ledger, struct ledger_process *process)
{
	map_each (entry, &process->blocks)
		free_block(ledger, process, entry->value.pointer);
	map_free(&process->blocks);
}

static bool end_blocks(struct ledger *ledger, uint64_t time, struct ledger_process *process,
		       enum heap_change change, struct error *err)
{
	map_each (entry, &process->blocks)
		if (!end_block(ledger, time, process, entry->value.pointer, change, err))
			return false;
	free_blocks(ledger, process);
	return true;
}

static bool end_process(struct ledger *ledger, uint64_t time, uint32_t pid, enum heap_change change,
			struct error *err)
{
	struct ledger_process *process = map_get_pointer(&ledger->processes, pid, 0);

	if (!process)
		return true;
	if (!ledger_check_followed(ledger, process, err) ||
	    !end_blocks(ledger, time, process, change, err))
		return false;
	map_remove(&ledger->processes, pid, 0);
	free(process);
	return true;
}

static struct ledger_process *find_process(struct ledger *ledger, uint64_t time, uint32_t pid)
{
	struct ledger_process *process = map_get_pointer(&ledger->processes, pid, 0);

	if (process)
		return process;
	process = malloc(sizeof(*process));
	if (!process || !map_put_pointer(&ledger->processes, pid, 0, process)) {
		free(process);
		return NULL;
	}
	*process = (struct ledger_process){ .pid = pid, .started_at = time };
	return process;
}

void ledger_clear(struct ledger *ledger)
{
	map_each (entry, &ledger->processes) {
		free_blocks(ledger, entry->value.pointer);
		free(entry->value.pointer);
	}
	map_free(&ledger->processes);
	map_free(&ledger->stacks);
	vec_free(&ledger->spare_numbers);
	ledger->numbers = ledger->most_bytes = ledger->most_file_bytes = 0;
}

void ledger_free(struct ledger *ledger)
{
	ledger_clear(ledger);
	map_free(&ledger->caveats);
}

static bool make_block(struct ledger *ledger, uint64_t time, struct ledger_process *process,
		       const struct heap_operation *operation, const struct sample *made,
		       struct error *err)
{
	struct ledger_block block = { .key = operation->block, .size = operation->size };
	struct ledger_block *old = map_get_pointer(&process->blocks, operation->block, 0);
	bool is_memory = operation->action != HEAP_REMAP || find_mapping(process, operation->old);

	if (operation->action != HEAP_ALLOCATE)
		block.pages = range_of(operation->block, roundup(operation->size, PAGE));
	if (operation->action == HEAP_ALLOCATE ?
		    old && !remove_block(ledger, time, process, old, err) :
		    !unmap(ledger, time, process, operation->old, err) ||
			    !unmap(ledger, time, process, block.pages, err))
		return false;
	if (!made || !is_memory)
		return true;
	block.weight = made->weight;
	block.tid = made->thread->tid;
	block.cpu = made->cpu;
	block.stack = hold_stack(ledger, made);
	memcpy(block.comm, made->thread->comm, COMM_SIZE);
	return add_block(ledger, time, process, block, HEAP_ALLOCATED, err);
}

static void add_file(struct ledger *ledger, struct ledger_process *process, uint64_t size)
{
	process->file_bytes += size;
	ledger->most_file_bytes = MAX(ledger->most_file_bytes, process->file_bytes);
}

bool ledger_doubt(struct ledger *ledger, uint64_t until, struct error *err)
{
	ledger->doubted_until = until;
	map_each (entry, &ledger->processes)
		if (!end_blocks(ledger, ledger->sink->time, entry->value.pointer, HEAP_FORGOTTEN,
				err))
			return false;
	return true;
}

bool ledger_apply(struct ledger *ledger, uint64_t time, const struct heap_operation *operation,
		  const struct sample *made, struct error *err)
{
	struct ledger_process *process;
	struct ledger_block *block;

	if (operation->action == HEAP_END)
		return end_process(ledger, time, operation->pid, HEAP_LEFT, err);
	process = find_process(ledger, time, operation->pid);
	if (!process)
		return fail_memory(err);
	process->is_followed = true;
	switch (operation->action) {
	case HEAP_FOLLOW: /* any blocks are of an earlier program, whose end was missed */
	case HEAP_FORGET:
		return end_blocks(ledger, time, process, HEAP_FORGOTTEN, err);
	case HEAP_FREE:
		block = map_get_pointer(&process->blocks, operation->block, 0);
		return !block || remove_block(ledger, time, process, block, err);
	case HEAP_UNMAP:
		return unmap(ledger, time, process, operation->old, err);
	case HEAP_MAP_FILE:
		add_file(ledger, process, operation->size);
		return true;
	default:
		return make_block(ledger, time, process, operation, made, err) &&
		       (time > ledger->doubted_until ||
			end_blocks(ledger, time, process, HEAP_FORGOTTEN, err));
	}
}

/* These keep their objects in memory that they manage themselves. */
static bool check_runtime(struct ledger *ledger, const char *path, struct error *err)
{
	static const struct {
		const char *file, *language;
	} runtimes[] = { { .file = "libjvm.so", .language = "Java" },
			 { .file = "libcoreclr.so", .language = ".NET" },
			 { .file = "libnode.so", .language = "JavaScript" },
			 { .file = "node", .language = "JavaScript" },
			 { .file = "beam.smp", .language = "Erlang" } };
	const char *name = path_base(path);

	for (size_t i = 0; i < ARRAY_SIZE(runtimes); i++)
		if (starts_with(name, runtimes[i].file) &&
		    strchr(".", name[strlen(runtimes[i].file)]))
			return ledger_caveat(
				ledger,
				path_printf("%s objects cannot be seen, only the runtime's own "
					    "allocations and the pages that it maps",
					    runtimes[i].language)
					.text,
				err);
	return true;
}

bool ledger_follow_change(struct ledger *ledger, const struct tasks *tasks,
			  const struct change *change, struct error *err)
{
	struct ledger_process *process = map_get_pointer(&ledger->processes, change->pid, 0);

	if (change->kind == CHANGE_MAP && process)
		add_file(ledger, process, change->region.range.end - change->region.range.start);
	if (change->kind == CHANGE_MAP)
		return check_runtime(ledger, change->region.object->record.path, err);
	/* After a loss, there may be threads that are not known. */
	if (change->kind == CHANGE_EXIT && process && process->started_at > tasks->blind_until &&
	    !map_get(&tasks->processes, change->pid, 0))
		return end_process(ledger, change->time, change->pid, HEAP_LEFT, err);
	if (change->kind != CHANGE_EXEC)
		return true;
	if (!end_process(ledger, change->time, change->pid, HEAP_FREED, err))
		return false;
	process = find_process(ledger, change->time, change->pid);
	if (!process)
		return fail_memory(err);
	memcpy(process->comm, change->comm, COMM_SIZE);
	return true;
}

bool ledger_restate(struct ledger *ledger, struct error *err)
{
	uint64_t time = ledger->sink->time;

	if (!write_gone(ledger, time, 0, 0, HEAP_RESTATED, err))
		return false;
	map_each (each, &ledger->processes) {
		struct ledger_process *process = each->value.pointer;

		process->resident = process->peak_resident = 0;
		map_each (entry, &process->blocks)
			if (!write_block(ledger, time, process->pid, entry->value.pointer,
					 HEAP_KEPT, err))
				return false;
	}
	return true;
}

bool ledger_caveat(struct ledger *ledger, const char *text, struct error *err)
{
	uint64_t hash = XXH3_64bits(text, strlen(text));

	if (ledger->caveats.len > MOST_CAVEATS || map_get(&ledger->caveats, hash, 0))
		return true;
	if (ledger->caveats.len == MOST_CAVEATS)
		text = "the heaps of further programs cannot be seen, or only in part";
	tell_warning(ledger->listener, "%s", text);
	return (map_put(&ledger->caveats, hash, 0, 1) || fail_memory(err)) &&
	       sink_caveat(ledger->sink, ALLOC_EVENT, text, err);
}

bool ledger_check_followed(struct ledger *ledger, const struct ledger_process *process,
			   struct error *err)
{
	return process->is_followed ||
	       ledger_caveat(
		       ledger,
		       path_printf("the heap of %s cannot be seen: the agent cannot enter a "
				   "static, Go, musl or set-uid program, nor what that starts, "
				   "nor the shell of a threaded program's popen()",
				   process->comm)
			       .text,
		       err);
}
