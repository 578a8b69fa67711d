#include "recorder/sources/ptrace/space.h"

#include <sys/mman.h>

#include "recorder/process/mapped_file.h"
#include "recorder/process/proc.h"
#include "recorder/sources/source.h"

/* All is read again now and then, for code that was mapped without a sign. */
#define TRUST_PER_COST 500
#define LONGEST_TRUST_NS NS_PER_SECOND

struct tracee_space *space_new(pid_t pid, bool is_announced)
{
	struct tracee_space *space = malloc(sizeof(*space));

	if (!space)
		return NULL;
	*space = (struct tracee_space){ .pid = pid,
					.users = 1,
					.loose_bytes = LOOSE_STACK,
					.is_announced = is_announced,
					.python = remote_python_new(pid),
					.sizes_fd = -1 };
	if (space->python)
		return space;
	free(space);
	return NULL;
}

static void code_areas_free(struct code_areas *areas)
{
	vec_each (area, areas)
		free(area->name);
	vec_free(areas);
}

void space_release(struct tracee_space *space)
{
	if (!space || --space->users)
		return;
	code_areas_free(&space->code);
	vec_free(&space->data);
	remote_python_free(space->python);
	close_fd(&space->sizes_fd);
	free(space);
}

static uint64_t count_fixed_pages(struct tracee_space *space, pid_t tid)
{
	uint64_t fields[6] = {}; /* the first is the size, and the last that of data */
	char text[160], *at = text;

	if (proc_reread(&space->sizes_fd, space->pid, tid, "statm", text, sizeof(text)))
		for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
			fields[i] = strtoull(at, &at, 10);
	if (!fields[0]) /* the thread that it was opened through has ended */
		close_fd(&space->sizes_fd);
	return fields[0] - fields[5];
}

static int64_t ctime_at(pid_t tid, const char *name)
{
	struct stat file;

	return stat(name, &file) == 0 ||
			       stat(path_printf("/proc/%d/root%s", tid, name).text, &file) == 0 ?
		       timespec_ns(file.st_ctim) :
		       0;
}

struct maps_scan {
	struct tracee_space *space;
	struct tracer_outbox *outbox;
	struct code_areas old;
	struct path program;
	uint64_t guard_end;
};

static bool is_same_area(const struct code_area *a, const struct code_area *b)
{
	return a && a->range.start == b->range.start && a->range.end == b->range.end &&
	       a->offset == b->offset && a->device == b->device && a->inode == b->inode &&
	       a->ctime_ns == b->ctime_ns && streq(a->name, b->name);
}

static bool add_code(struct maps_scan *scan, struct mapping mapping)
{
	bool has_file = scan->space->is_announced && mapping.inode && mapping.name[0] == '/';
	struct code_area area = { .range = mapping.range,
				  .offset = mapping.offset,
				  .device = mapping.device,
				  .inode = mapping.inode,
				  .name = strdup(mapping.name),
				  .ctime_ns =
					  has_file ? ctime_at((pid_t)mapping.tid, mapping.name) : 0,
				  .is_lasting =
					  !has_file || streq(mapping.name, scan->program.text) };

	if (!area.name || !vec_push(&scan->space->code, area)) {
		free(area.name);
		return false;
	}
	if (is_same_area(ranges_find(&scan->old, area.range.start), &area))
		return true;
	if (has_file)
		mapping_pin(&mapping);
	if (scan->space->is_announced)
		outbox_put(scan->outbox,
			   (struct tracer_message){ .kind = MESSAGE_MAPPING, .mapping = mapping },
			   area.name, strlen(area.name) + 1);
	scan->space->version++;
	return true;
}

static bool add_area(void *context, const struct mapping *mapping)
{
	struct maps_scan *scan = context;
	struct data_area data = { .range = mapping->range,
				  .is_first_stack = streq(mapping->name, "[stack]") };

	data.is_stack = data.is_first_stack || mapping->range.start == scan->guard_end;
	if (!mapping->protection)
		scan->guard_end = mapping->range.end;
	if ((mapping->protection & PROT_WRITE) && !vec_push(&scan->space->data, data))
		return false;
	return !(mapping->protection & PROT_EXEC) || add_code(scan, *mapping);
}

/* The loader and libc are in most stacks, and never go, unless dlmopen has brought a second. */
static void find_unloadable(struct tracee_space *space)
{
	static const char *const runtime[] = { "libc.so.", "ld-linux", "ld-musl" };

	for (size_t i = 0; i < ARRAY_SIZE(runtime); i++) {
		struct code_area *found = NULL;
		size_t count = 0;

		vec_each (area, &space->code)
			if (starts_with(path_base(area->name), runtime[i]) && !count++)
				found = area;
		if (count == 1)
			found->is_lasting = true;
	}
	space->unloadable = (struct range){};
	vec_each (area, &space->code)
		if (!area->is_lasting)
			space->unloadable = (struct range){ .start = space->unloadable.start ?:
									     area->range.start,
							    .end = area->range.end };
}

static void scan_all(struct tracee_space *space, pid_t tid, struct tracer_outbox *outbox)
{
	uint64_t start = clock_ns(CLOCK_THREAD_CPUTIME_ID), cost, version = space->version;
	struct maps_scan scan = { .space = space, .outbox = outbox, .old = space->code };

	if (readlink(path_printf("/proc/%d/exe", tid).text, scan.program.text, PATH_MAX - 1) < 0)
		scan.program.text[0] = '\0';
	space->fixed_pages = count_fixed_pages(space, tid);
	space->code = (struct code_areas){};
	space->data.len = 0;
	if (!proc_each_mapping(space->pid, tid, PROT_NONE, add_area, &scan))
		outbox->queue.failed = true;
	code_areas_free(&scan.old);
	find_unloadable(space);
	if (version != space->version)
		remote_python_doubt(space->python);
	/* Where there was one change there are likely to be more. */
	cost = version == space->version ? clock_ns(CLOCK_THREAD_CPUTIME_ID) - start : 0;
	space->trusted_until = monotonic_ns() + MIN(cost * TRUST_PER_COST, LONGEST_TRUST_NS);
}

void space_glance(struct tracee_space *space, pid_t tid, struct tracer_outbox *outbox)
{
	if (count_fixed_pages(space, tid) != space->fixed_pages)
		scan_all(space, tid, outbox);
}

void space_prepare(struct tracee_space *space, pid_t tid)
{
	if (count_fixed_pages(space, tid) != space->fixed_pages)
		space->trusted_until = 0;
}

/* libc puts a thread's own data at the top of its stack. */
struct range space_own_stack(const struct tracee_space *space, pid_t tid, uint64_t thread_pointer)
{
	const struct data_area *area;

	if (tid != space->pid) {
		area = ranges_find(&space->data, thread_pointer);
		return area ? (struct range){ .start = area->range.start, .end = thread_pointer } :
			      (struct range){};
	}
	for (size_t i = space->data.len; i--;)
		if (space->data.at[i].is_first_stack)
			return space->data.at[i].range;
	return (struct range){};
}

size_t space_stack_size(struct tracee_space *space, pid_t tid, uint64_t sp, uint64_t thread_pointer,
			struct tracer_outbox *outbox)
{
	const struct data_area *area = ranges_find(&space->data, sp);
	struct range own;
	uint64_t size;

	if (!area) {
		scan_all(space, tid, outbox);
		area = ranges_find(&space->data, sp);
	}
	if (!area)
		return space->loose_bytes;
	own = space_own_stack(space, tid, thread_pointer);
	size = (range_holds(own, sp) ? own.end : area->range.end) - sp;
	if (size <= DEEPEST_STACK && area->is_stack)
		return size;
	return MIN(size, space->loose_bytes);
}

/* The link tells another file in the same place, and the time another version of this one. */
static bool is_still_mapped(const struct code_area *area, pid_t tid)
{
	struct path link = proc_map_file(tid, area->range);
	char name[PATH_MAX];
	ssize_t len = readlink(link.text, name, sizeof(name) - 1);

	name[MAX(len, 0)] = '\0';
	return area->ctime_ns && streq(name, area->name) && ctime_at(tid, name) == area->ctime_ns;
}

static bool check_address(struct tracee_space *space, pid_t tid, uint64_t address)
{
	struct code_area *area = ranges_find(&space->code, address);

	if (!area || area->is_lasting || area->checked_in == space->checks)
		return true;
	area->checked_in = space->checks;
	return is_still_mapped(area, tid);
}

/* Any word of the stack may be a return address. */
static bool check_thread(struct tracee_space *space, pid_t tid, const struct unwind_state *state,
			 const struct buffer *copied)
{
	struct stack_piece all = { .bytes = copied->at, .size = copied->len };
	uint64_t pc = state->registers.value[state->arch->pc], word;

	space->checks++;
	if (!ranges_find(&space->code, pc) || !check_address(space, tid, pc))
		return false;
	if (!space->unloadable.end)
		return true;
	for (uint64_t at = 0; stack_piece_read(all, at, state->arch->word, &word);
	     at += state->arch->word)
		if (range_holds(space->unloadable, word) && !check_address(space, tid, word))
			return false;
	return true;
}

bool space_cover(struct tracee_space *space, pid_t tid, const struct unwind_state *state,
		 const struct buffer *copied, struct tracer_outbox *outbox)
{
	if (monotonic_ns() > space->trusted_until || !check_thread(space, tid, state, copied))
		scan_all(space, tid, outbox);
	return space->code.len;
}

bool space_has_same_calls(const struct tracee_space *space, const struct unwind_state *state,
			  const uint8_t *copy)
{
	struct unwind_state other = *state;
	uint64_t old, new;

	other.stack = copy;
	for (uint64_t at = state->stack_address;
	     unwind_state_read(state, at, &old) && unwind_state_read(&other, at, &new);
	     at += state->arch->word)
		if (old != new &&ranges_find(&space->code, old))
			return false;
	return true;
}
