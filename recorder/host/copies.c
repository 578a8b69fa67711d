#include "recorder/host/copies.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "dso/elf/file.h"
#include "recorder/process/proc.h"

/* The segments of a file are aligned to at most 2 MiB. */
#define WIDEST_GAP (4 * MIB)
#define HUGE_PAGE (2 * MIB)
#define BLOCK (256 * KIB)
#define SMALLEST_PAGE (4 * KIB)
/* In /proc/PID/pagemap: the page is in memory, or swapped out. */
#define PAGE_EXISTS (UINT64_C(3) << 62)
/* A cheap review is made for each batch of samples. The others take one part in so many. */
#define CHEAP_REVIEW_NS NS_PER_MS
#define REST_PER_COST 100
/* Every program with a JIT pays for the search for moves. It may save up for so long. */
#define REST_PER_SEARCH_COST 2000
#define SEARCH_CREDIT_NS (2 * NS_PER_SECOND)

struct regions {
	struct region *at;
	size_t len, cap;
};

static bool overlap(struct range a, struct range b)
{
	return range_common(a, b).end;
}

static bool is_of_file(const struct region *region)
{
	return region->object != region->stand_in;
}

struct page_reader {
	struct process_memory memory;
	int page_map;
	struct buffer blocks;
	uint8_t *ours, *theirs; /* in those */
};

static void page_reader_close(struct page_reader *reader)
{
	process_memory_close(&reader->memory);
	close_fd(&reader->page_map);
	buffer_free(&reader->blocks);
}

static bool page_reader_open(struct page_reader *reader, uint32_t tid)
{
	*reader = (struct page_reader){ .memory.pid = tid,
					.page_map = open(path_printf("/proc/%u/pagemap", tid).text,
							 O_RDONLY | O_CLOEXEC) };
	reader->ours = buffer_room(&reader->blocks, 2 * BLOCK);
	reader->theirs = reader->ours ? reader->ours + BLOCK : NULL;
	return reader->ours;
}

/*
 * How much of the range, from its start, has been written already. To read the rest would put small
 * pages there, where the program may be about to ask for huge ones.
 */
static size_t written_size(const struct page_reader *reader, struct range range)
{
	uint64_t pages[BLOCK / SMALLEST_PAGE + 1], page = getpagesize();
	uint64_t first = range.start / page, count = (range.end - 1) / page - first + 1;

	if (read_at(reader->page_map, pages, count * sizeof(*pages), first * sizeof(*pages)))
		for (size_t i = 0; i < count; i++)
			if (!(pages[i] & PAGE_EXISTS))
				return i ? (first + i) * page - range.start : 0;
	return range.end - range.start;
}

static bool add_run(struct regions *runs, struct region region, struct range range, bool is_equal)
{
	struct region *last = runs->len ? vec_last(runs) : NULL;

	region.offset += range.start - region.range.start;
	region.range = range;
	region.object = is_equal ? region.original : region.stand_in;
	if (!last || last->range.end != range.start || last->object != region.object ||
	    last->original != region.original)
		return vec_push(runs, region);
	last->range.end = range.end;
	return true;
}

/* Splits a region by the pages that equal its original's. What cannot be read stays as it is. */
static bool compare(struct page_reader *reader, struct region region, struct regions *runs)
{
	int fd = region.original->file.fd < 0 ? -1 : parked_borrow(region.original->file.fd);
	uint64_t page = getpagesize();

	for (uint64_t at = region.range.start; at < region.range.end;) {
		struct range block = { .start = at,
				       .end = MIN(at - at % page + BLOCK, region.range.end) };
		size_t size = region.is_writable ? written_size(reader, block) : block.end - at;
		bool is_known =
			size && process_memory_read(&reader->memory, at, reader->theirs, size) &&
			read_at(fd, reader->ours, size, region.offset + at - region.range.start);

		do {
			struct range part = { .start = at,
					      .end = MIN(at - at % page + page, block.end) };
			size_t from = at - block.start;
			bool is_equal = is_known ?
						memcmp(reader->ours + from, reader->theirs + from,
						       part.end - at) == 0 :
						is_of_file(&region);

			if (!add_run(runs, region, part, is_equal))
				return false;
			at = part.end;
		} while (at < block.start + size);
	}
	return true;
}

static bool has_held_file(const struct region *region, const struct mapping *mapping,
			  const struct object *whole)
{
	return overlap(region->range, mapping->range) &&
	       (region->original ||
		(region->object != whole && region->object->record.kind == OBJECT_FILE));
}

/* A JIT maps pages all the time, so /proc is read only if a file's code may have been there. */
static bool may_replace_file(const struct pipeline *pipeline, const struct mapping *mapping,
			     const struct object *whole)
{
	const struct process *process =
		map_get_pointer(&pipeline->tasks.processes, mapping->pid, 0);
	const struct timeline *timeline = &pipeline->timeline;

	/* Only perf events tell of each mapping that there ever was. */
	if (!mapping->identify_file || !process)
		return true;
	for (size_t i = ranges_rank(&process->regions, mapping->range.end - 1);
	     i-- && overlap(process->regions.at[i].range, mapping->range);)
		if (has_held_file(&process->regions.at[i], mapping, whole))
			return true;
	for (size_t i = timeline->changes_taken; i < timeline->changes.len; i++) {
		const struct change *change = &timeline->changes.at[i];

		if (change->kind == CHANGE_MAP && change->pid == mapping->pid &&
		    has_held_file(&change->region, mapping, whole))
			return true;
	}
	return false;
}

static bool note_file(void *context, const struct mapping *mapping)
{
	struct copy_finder *finder = context;
	struct mapping kept = *mapping;

	return mapping_is_anonymous(mapping) ||
	       ((kept.name = arena_string(&finder->names, mapping->name)) &&
		vec_push(&finder->files, kept));
}

static bool look_at_process(struct copy_finder *finder, const struct mapping *mapping)
{
	AUTO(buffer_free) struct buffer text = {};
	char *end;

	if (finder->pid == mapping->pid && finder->time == mapping->time)
		return true;
	copy_finder_free(finder);
	*finder = (struct copy_finder){ .pipeline = finder->pipeline,
					.search_at = finder->search_at,
					.pid = mapping->pid,
					.time = mapping->time };
	finder->program_code.start =
		strtoull(proc_stat(mapping->pid, mapping->tid, STAT_START_CODE, &text), &end, 10);
	finder->program_code.end = strtoull(end, NULL, 10);
	return proc_each_mapping(mapping->pid, mapping->tid, PROT_NONE, note_file, finder);
}

void copy_finder_free(struct copy_finder *finder)
{
	vec_free(&finder->files);
	arena_free(&finder->names);
}

static bool is_same_file(const struct mapping *a, const struct mapping *b)
{
	return a->inode == b->inode && streq(a->name, b->name);
}

/* A mapping that is left of the file around another, or for the program a stand-in for one. */
struct file_remnant {
	struct mapping mapping;
	bool is_program;
};

/* What to add to the file's own addresses. Segments may share a page of the file. */
static bool find_bias(const struct object *file, const struct file_remnant *remnant, uint64_t near,
		      uint64_t *bias)
{
	const struct mapping *mapping = &remnant->mapping;
	AUTO(elf_file_close) struct elf_file elf = {};
	bool is_found = false;
	struct error ignored;
	GElf_Phdr segment;

	if (remnant->is_program) {
		*bias = mapping->range.start - file->record.loads.at[0].address;
		return true;
	}
	if (!elf_file_open(&elf, parked_borrow(file->file.fd), &ignored))
		return false;
	for (int i = 0; gelf_getphdr(elf.elf, i, &segment); i++) {
		if (segment.p_type != PT_LOAD ||
		    mapping->offset + getpagesize() <= segment.p_offset ||
		    mapping->offset >= segment.p_offset + segment.p_filesz)
			continue;
		*bias = mapping->range.start - mapping->offset + segment.p_offset - segment.p_vaddr;
		is_found = true;
		if (mapping->range.start < near)
			break;
	}
	return is_found;
}

static bool try_file(struct copy_finder *finder, const struct mapping *mapping,
		     struct object *whole, const struct file_remnant *remnant, struct error *err)
{
	const struct host *host = &finder->pipeline->objects.host;
	struct object *file = host->identify(host->context, &remnant->mapping, err);
	AUTO(page_reader_close) struct page_reader reader = { .page_map = -1 };
	/* What differs is then left to that file, which counts its offsets in its own way. */
	bool has_names = whole->file.fd >= 0 || whole->record.identity.cookies.build_id.len;
	AUTO_VEC struct regions runs = {};
	uint64_t bias;

	if (!file)
		return false;
	if (file == whole || file->file.fd < 0 || !file->record.loads.len ||
	    !find_bias(file, remnant, mapping->range.start, &bias))
		return true;
	vec_each (load, &file->record.loads) {
		struct range code = range_of(load->address + bias, load->size);
		struct region region = {
			.range = range_common(code, mapping->range),
			.object = whole,
			.original = file,
			.stand_in = whole,
			.is_writable = (mapping->protection & PROT_WRITE) && !has_names,
		};

		region.offset = load->offset + region.range.start - code.start;
		if (region.range.end &&
		    !((reader.ours || page_reader_open(&reader, mapping->tid)) &&
		      compare(&reader, region, &runs)))
			return fail_memory(err);
	}
	vec_each (run, &runs)
		if ((is_of_file(run) || !has_names) &&
		    !pipeline_map_part(finder->pipeline, mapping, *run, err))
			return false;
	return true;
}

/* All of a program's segments may have been moved, but the kernel still knows its file. */
static bool try_program(struct copy_finder *finder, const struct mapping *mapping,
			struct object *whole, struct error *err)
{
	struct path link = path_printf("/proc/%u/exe", mapping->tid), name = { .text = "" };
	struct file_remnant remnant = { .mapping = { .time = mapping->time,
						     .pid = mapping->pid,
						     .tid = mapping->tid,
						     .range = finder->program_code,
						     .name = name.text },
					.is_program = true };
	struct stat status;

	if (readlink(link.text, name.text, sizeof(name.text) - 1) < 0 ||
	    stat(link.text, &status) != 0)
		return true;
	remnant.mapping.device = status.st_dev;
	remnant.mapping.inode = status.st_ino;
	/* On some file systems, mappings have other numbers than stat gives. */
	vec_each (file, &finder->files) {
		if (streq(file->name, name.text)) {
			remnant.mapping.device = file->device;
			remnant.mapping.inode = file->inode;
		}
	}
	return is_same_file(&remnant.mapping, mapping) ||
	       try_file(finder, mapping, whole, &remnant, err);
}

static bool try_neighbours(struct copy_finder *finder, const struct mapping *mapping,
			   struct object *whole, struct error *err)
{
	const struct mapping *first = NULL, *below = NULL, *above = NULL;
	bool is_between;

	vec_each (file, &finder->files) {
		if (file->range.end <= mapping->range.start) {
			first = below && is_same_file(below, file) ? first : file;
			below = file;
		} else if (file->range.start >= mapping->range.end && !above) {
			above = file;
		}
	}
	is_between = below && above && is_same_file(below, above);
	if (below && !is_same_file(below, mapping) &&
	    (is_between || mapping->range.start - below->range.end <= WIDEST_GAP) &&
	    !try_file(finder, mapping, whole, &(struct file_remnant){ .mapping = *first }, err))
		return false;
	return !above || is_between || is_same_file(above, mapping) ||
	       above->range.start - mapping->range.end > WIDEST_GAP ||
	       try_file(finder, mapping, whole, &(struct file_remnant){ .mapping = *above }, err);
}

bool copies_find(struct copy_finder *finder, const struct mapping *mapping, struct object *whole,
		 struct error *err)
{
	/* Files in memory, and those of hugetlbfs, are deleted from the start. */
	if ((!object_is_generated(whole) && !ends_with(mapping->name, DELETED)) ||
	    !may_replace_file(finder->pipeline, mapping, whole))
		return true;
	if (!look_at_process(finder, mapping))
		return fail_memory(err);
	/* If a file has been mapped there since, its bytes say nothing of what was there before. */
	vec_each (file, &finder->files)
		if (overlap(file->range, mapping->range) && !streq(file->name, mapping->name))
			return true;
	return overlap(finder->program_code, mapping->range) ?
		       try_program(finder, mapping, whole, err) :
		       try_neighbours(finder, mapping, whole, err);
}

static bool place_runs(struct tasks *tasks, struct process *process, const struct regions *runs)
{
	vec_each (run, runs)
		if (!tasks_place(tasks, process, *run))
			return false;
	return true;
}

static bool review(struct tasks *tasks, struct process *process, uint32_t tid)
{
	uint64_t start = clock_ns(CLOCK_THREAD_CPUTIME_ID), cost;
	struct page_reader reader = { .page_map = -1 };
	struct regions runs = {};
	bool done = true;

	vec_each (region, &process->regions)
		done = done &&
		       (!region->is_writable || ((reader.ours || page_reader_open(&reader, tid)) &&
						 compare(&reader, *region, &runs)));
	done = done && place_runs(tasks, process, &runs);
	cost = clock_ns(CLOCK_THREAD_CPUTIME_ID) - start;
	process->review_at =
		runs.len ? monotonic_ns() + (cost > CHEAP_REVIEW_NS ? cost * REST_PER_COST : 0) : 0;
	page_reader_close(&reader);
	vec_free(&runs);
	return done;
}

struct move_search {
	struct pipeline *pipeline;
	struct process *process;
	struct error *err;
};

/* Then it came in the usual way, and after the samples in hand. */
static bool is_about_to_be_mapped(const struct timeline *timeline, uint32_t pid, struct range range)
{
	for (size_t i = timeline->changes_taken; i < timeline->changes.len; i++) {
		const struct change *change = &timeline->changes.at[i];

		if (change->pid == pid &&
		    (change->kind == CHANGE_EXEC ||
		     (change->kind == CHANGE_MAP && overlap(change->region.range, range))))
			return true;
	}
	return false;
}

/* Only its size says which file a copy at another address may be of, so all of it must agree. */
static bool find_distant_copy(const struct process *process, const struct mapping *mapping,
			      struct page_reader *reader, struct regions *runs)
{
	const struct region *pages = ranges_find(&process->regions, mapping->range.start);
	uint64_t room = mapping->range.end - mapping->range.start;

	if (!pages || pages->original || !object_is_generated(pages->object) ||
	    pages->range.end < mapping->range.end)
		return true;
	vec_each (file, &process->regions) {
		uint64_t size = file->range.end - file->range.start;
		struct region copy = { .range = range_of(mapping->range.start, size),
				       .offset = file->offset,
				       .object = pages->object,
				       .original = file->object,
				       .stand_in = pages->object,
				       .is_writable = mapping->protection & PROT_WRITE };

		if (file->object->record.kind != OBJECT_FILE || size > room ||
		    (room > size + getpagesize() && room != roundup(size, HUGE_PAGE)))
			continue;
		if (!(reader->ours || page_reader_open(reader, mapping->tid)) ||
		    !compare(reader, copy, runs))
			return false;
		if (runs->len == 1 && is_of_file(runs->at))
			break;
		runs->len = 0;
	}
	return true;
}

static bool check_for_move(void *context, const struct mapping *mapping)
{
	const struct move_search *search = context;
	const struct host *host = &search->pipeline->objects.host;
	AUTO(page_reader_close) struct page_reader reader = { .page_map = -1 };
	struct process *process = search->process;
	AUTO_VEC struct regions runs = {};

	if (!mapping_is_anonymous(mapping))
		return true;
	if (!is_about_to_be_mapped(&search->pipeline->timeline, process->pid, mapping->range) &&
	    !find_distant_copy(process, mapping, &reader, &runs))
		return fail_memory(search->err);
	for (size_t i = ranges_rank(&process->regions, mapping->range.end - 1);
	     i-- && overlap(process->regions.at[i].range, mapping->range);) {
		struct region region = process->regions.at[i];

		region.range = range_common(region.range, mapping->range);
		if (region.original || region.object->record.kind != OBJECT_FILE ||
		    is_about_to_be_mapped(&search->pipeline->timeline, process->pid, region.range))
			continue;
		region.offset += region.range.start - process->regions.at[i].range.start;
		region.original = region.object;
		region.object = region.stand_in =
			host->identify(host->context, mapping, search->err);
		region.is_writable = mapping->protection & PROT_WRITE;
		if (!region.object)
			return false;
		if (!(reader.ours || page_reader_open(&reader, mapping->tid)) ||
		    !compare(&reader, region, &runs))
			return fail_memory(search->err);
	}
	return place_runs(&search->pipeline->tasks, process, &runs) || fail_memory(search->err);
}

/* Nothing tells of mremap. But what it puts in the place of a file was mapped somewhere before. */
static bool search_for_moves(struct copy_finder *finder, struct process *process, uint32_t tid,
			     struct error *err)
{
	struct move_search search = { .pipeline = finder->pipeline,
				      .process = process,
				      .err = err };
	uint64_t now = monotonic_ns(), start = clock_ns(CLOCK_THREAD_CPUTIME_ID);

	if (!proc_each_mapping(process->pid, tid, PROT_EXEC, check_for_move, &search))
		return false;
	finder->search_at = MAX(finder->search_at, now - MIN(now, SEARCH_CREDIT_NS)) +
			    (clock_ns(CLOCK_THREAD_CPUTIME_ID) - start) * REST_PER_SEARCH_COST;
	return true;
}

static bool has_anonymous_code(const struct process *process)
{
	vec_each (region, &process->regions)
		if (object_is_generated(region->object))
			return true;
	return false;
}

bool copies_review(struct copy_finder *finder, const struct thread *thread, uint64_t time,
		   uint64_t ip, struct error *err)
{
	struct process *process = thread->process;
	struct region *region = ranges_find(&process->regions, ip);
	bool runs_other_code = region && region->is_writable && !is_of_file(region), may_move;
	uint32_t tid = thread->tid;
	uint64_t now;

	if (!runs_other_code && time < process->review_at)
		return true;
	/* The thread may have ended since its sample. */
	if (access(path_printf("/proc/%u", tid).text, F_OK) != 0)
		tid = process->pid;
	now = monotonic_ns();
	may_move = has_anonymous_code(process);
	if (may_move && now >= finder->search_at && !search_for_moves(finder, process, tid, err))
		return false;
	if (!review(&finder->pipeline->tasks, process, tid))
		return fail_memory(err);
	if (may_move && !process->review_at)
		process->review_at = MAX(finder->search_at, now);
	/* A copy is complete by the time that it runs, so this will never be one. */
	region = ranges_find(&process->regions, ip);
	if (runs_other_code && !is_of_file(region))
		region->is_writable = false;
	return true;
}
