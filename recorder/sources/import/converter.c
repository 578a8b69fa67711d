#include "recorder/sources/import/converter.h"

#include <sys/mman.h>

#include "base/units.h"

#define KSYMBOL_UNREGISTER 1
/* Fewer records between two flushes would make chunks that compress badly. */
#define FLUSH_RECORDS 32768

struct queued_record {
	struct timed_record timed;
	uint64_t number;
	uint8_t bytes[];
};

static bool is_before(const struct queued_record *a, const struct queued_record *b)
{
	return a->timed.time != b->timed.time ? a->timed.time < b->timed.time :
						a->number < b->number;
}

static bool queue_add(struct record_queue *queue, const struct timed_record *timed)
{
	struct cursor body = timed->record.body.in;
	struct queued_record *item = malloc(sizeof(*item) + body.left);
	size_t at = queue->heap.len;

	if (!item || !vec_push(&queue->heap, item)) {
		free(item);
		return false;
	}
	item->timed = *timed;
	item->timed.record.body.in.at = item->bytes;
	item->number = queue->added++;
	cursor_copy(&body, item->bytes, body.left);
	for (; at && is_before(item, queue->heap.at[(at - 1) / 2]); at = (at - 1) / 2)
		queue->heap.at[at] = queue->heap.at[(at - 1) / 2];
	queue->heap.at[at] = item;
	return true;
}

/* The earliest, which the caller frees; NULL unless there is one no later than `time`. */
static struct queued_record *queue_take(struct record_queue *queue, uint64_t time)
{
	struct queued_record **heap = queue->heap.at, *first, *last;
	size_t at = 0;

	if (!queue->heap.len || heap[0]->timed.time > time)
		return NULL;
	first = heap[0];
	last = heap[--queue->heap.len];
	for (size_t child; (child = 2 * at + 1) < queue->heap.len; at = child) {
		child += child + 1 < queue->heap.len && is_before(heap[child + 1], heap[child]);
		if (!is_before(heap[child], last))
			break;
		heap[at] = heap[child];
	}
	heap[at] = last;
	return first;
}

static void queue_free(struct record_queue *queue)
{
	vec_each (item, &queue->heap)
		free(*item);
	vec_free(&queue->heap);
}

static struct object *identify(void *context, const struct mapping *mapping, struct error *err)
{
	return binaries_identify(&((struct converter *)context)->binaries, mapping, err);
}

static void open_file(void *context, struct object *object)
{
	binaries_open(&((struct converter *)context)->binaries, object);
}

static struct object *find_kernel_object(void *context, uint64_t address, uint64_t time,
					 struct error *err)
{
	(void)time;
	return imported_kernel_object(&((struct converter *)context)->kernel, address, err);
}

static const char *find_kernel_name(void *context, const struct object *object, uint64_t address,
				    struct range *range)
{
	return imported_kernel_name(&((struct converter *)context)->kernel, object, address, range);
}

bool converter_open(struct converter *converter, struct perf_header *header,
		    struct pipeline *pipeline, const struct import_job *job, struct error *err)
{
	struct objects *objects = &pipeline->objects;

	converter->header = converter->binaries.header = converter->kernel.header = header;
	converter->binaries.objects = converter->kernel.objects = objects;
	converter->binaries.has_sysroot = job->resolve->sysroot;
	converter->pipeline = pipeline;
	objects->host = (struct host){ .context = converter,
				       .identify = identify,
				       .open_file = open_file,
				       .kernel_object = find_kernel_object,
				       .kernel_name = find_kernel_name };
	converter->binaries.resolver = resolver_new(job->resolve, NULL, job->listener, err);
	return converter->binaries.resolver &&
	       ((converter->decoded = malloc(sizeof(*converter->decoded))) || fail_memory(err));
}

void converter_close(struct converter *converter)
{
	queue_free(&converter->queue);
	binaries_free(&converter->binaries);
	imported_kernel_free(&converter->kernel);
	deferred_free(&converter->deferred);
	map_each (entry, &converter->sums)
		queue_free(entry->value.pointer);
	map_free(&converter->sums);
	map_free(&converter->counts);
	free(converter->decoded);
}

bool converter_wants(uint32_t type)
{
	switch (type) {
	case PERF_RECORD_MMAP ... PERF_RECORD_THROTTLE:
	case PERF_RECORD_FORK:
	case PERF_RECORD_SAMPLE:
	case PERF_RECORD_MMAP2:
	case PERF_RECORD_LOST_SAMPLES:
	case PERF_KSYMBOL:
	case PERF_CALLCHAIN_DEFERRED:
		return true;
	default:
		return false;
	}
}

static bool is_synthesized(const struct timed_record *timed)
{
	return timed->has_time && !timed->time;
}

static bool is_lost_total(const struct timed_record *timed)
{
	return timed->record.type == PERF_RECORD_LOST_SAMPLES && is_synthesized(timed) &&
	       perf_parse_loss(&timed->record).count;
}

static bool skip_malformed(struct converter *converter)
{
	converter->malformed++;
	return true;
}

/* A sum is held for the last moment of its thread, when its name and mappings are still known. */
static bool hold_sum(struct converter *converter, const struct timed_record *timed)
{
	const struct capture *capture = &converter->decoded->sample.capture;
	struct record_queue *sums;

	timed->event->has_sums = true;
	if (!decode_sample(converter->header, timed, converter->decoded))
		return skip_malformed(converter);
	sums = map_get_pointer(&converter->sums, capture->tid, 0) ?:
		       arena_alloc(&converter->header->strings.arena, sizeof(*sums));
	return sums && map_put_pointer(&converter->sums, capture->tid, 0, sums) &&
	       queue_add(sums, timed);
}

bool converter_scan(struct converter *converter, const struct timed_record *timed)
{
	struct mapping mapping;

	timed->event->samples += timed->record.type == PERF_RECORD_SAMPLE;
	converter->has_lost_totals |= is_lost_total(timed);
	if (decode_is_off_cpu_sum(timed))
		return hold_sum(converter, timed);
	return timed->record.type != PERF_RECORD_MMAP2 ||
	       !perf_parse_mapping(&timed->record, timed->time, &mapping) ||
	       binaries_scan(&converter->binaries, &mapping);
}

/* Where a group's leader reads the counters, each that has moved has a sample of that weight. */
static bool put_counts(struct converter *converter, struct perf_sample *sample,
		       const struct perf_event_attr *attr, struct error *err)
{
	struct capture *capture = &sample->capture;
	uint64_t thread = attr->inherit ? capture->tid : 0;

	for (uint64_t id, value; perf_sample_next_count(sample, attr->read_format, &id, &value);) {
		const struct imported_event *event =
			map_get_pointer(&converter->header->by_id, id, 0);
		uint64_t last = (map_get(&converter->counts, id, thread) ?: 1) - 1;

		if (!event || imported_event_is_dummy(event) || value <= last ||
		    value >= UINTPTR_MAX)
			continue;
		if (!map_put(&converter->counts, id, thread, value + 1))
			return fail_memory(err);
		capture->event = event->id;
		capture->weight = value - last;
		if (!pipeline_sample(converter->pipeline, capture, err))
			return false;
	}
	return true;
}

static bool put_sample(struct converter *converter, const struct timed_record *timed,
		       struct error *err)
{
	struct perf_sample *sample = &converter->decoded->sample;

	if (!decode_sample(converter->header, timed, converter->decoded))
		return skip_malformed(converter);
	if (sample->cookie)
		deferred_join(&converter->deferred, &timed->event->attr, converter->decoded);
	if (sample->counts.in.left)
		return put_counts(converter, sample, &timed->event->attr, err);
	return pipeline_sample(converter->pipeline, &sample->capture, err);
}

static bool put_sums(struct converter *converter, uint32_t tid, uint64_t time, struct error *err)
{
	struct record_queue *sums = map_get_pointer(&converter->sums, tid, 0);

	for (;;) {
		AUTO_FREE struct queued_record *sum = sums ? queue_take(sums, UINT64_MAX) : NULL;

		if (!sum)
			return true;
		sum->timed.time = time;
		if (!put_sample(converter, &sum->timed, err))
			return false;
	}
}

static bool put_mapping(struct converter *converter, const struct timed_record *timed,
			struct error *err)
{
	unsigned mode = perf_record_mode(&timed->record);
	struct mapping mapping;

	if (!perf_parse_mapping(&timed->record, timed->time, &mapping))
		return skip_malformed(converter);
	if (mode == PERF_RECORD_MISC_KERNEL)
		return imported_kernel_map(&converter->kernel, &mapping) || fail_memory(err);
	if (mode > PERF_RECORD_MISC_USER || !(mapping.protection & PROT_EXEC) ||
	    mapping.range.start == mapping.range.end)
		return true;
	/* Old kernels gave its address there. */
	if (streq(mapping.name, "[vdso]"))
		mapping.offset = 0;
	return pipeline_map(converter->pipeline, &mapping, err);
}

static bool put_change(struct converter *converter, const struct timed_record *timed,
		       struct error *err)
{
	struct change change;

	if (!perf_parse_change(&timed->record, timed->time, converter->watches_cpus, &change))
		return skip_malformed(converter);
	if (change.kind == CHANGE_EXIT && !put_sums(converter, change.tid, change.time, err))
		return false;
	return pipeline_change(converter->pipeline, &change, err);
}

static bool put_function(struct converter *converter, struct fields in, struct error *err)
{
	struct range range = { .start = fields_u64(&in) };
	const char *name;
	unsigned flags;

	range.end = range.start + fields_u32(&in);
	fields_u16(&in); /* the type */
	flags = fields_u16(&in);
	name = cursor_c_string(&in.in);
	if (in.in.overran)
		return skip_malformed(converter);
	return imported_kernel_function(&converter->kernel, range,
					flags & KSYMBOL_UNREGISTER ? NULL : name) ||
	       fail_memory(err);
}

/* A ring's loss goes by whichever event wrote next. A dummy has the id of the first real one. */
static bool put_loss(struct converter *converter, const struct timed_record *timed,
		     struct error *err)
{
	struct loss_record loss = perf_parse_loss(&timed->record);
	bool is_overflow = timed->record.type == PERF_RECORD_LOST;

	converter->overflows += is_overflow;
	if (is_overflow && converter->has_lost_totals)
		return true;
	loss.event = timed->event->id;
	if (timed->record.type == PERF_RECORD_LOST_SAMPLES && imported_event_is_dummy(timed->event))
		loss.kind = LOSS_TASK_RECORDS;
	return sink_loss(&converter->pipeline->sink, timed->time, loss, err);
}

static bool put_record(struct converter *converter, struct timed_record timed, struct error *err)
{
	/* A process that was there already does not have the mappings that its parent has now. */
	if (timed.record.type == PERF_RECORD_FORK &&
	    (is_synthesized(&timed) || (timed.record.misc & PERF_RECORD_MISC_FORK_EXEC)))
		return true;
	timed.time = MAX(timed.time, converter->start);
	switch (timed.record.type) {
	case PERF_RECORD_SAMPLE:
		return put_sample(converter, &timed, err);
	case PERF_RECORD_MMAP:
	case PERF_RECORD_MMAP2:
		return put_mapping(converter, &timed, err);
	case PERF_RECORD_COMM:
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT:
		return put_change(converter, &timed, err);
	case PERF_KSYMBOL:
		return put_function(converter, timed.record.body, err);
	case PERF_CALLCHAIN_DEFERRED:
		return deferred_pass(&converter->deferred, &timed) || fail_memory(err);
	default:
		return put_loss(converter, &timed, err);
	}
}

bool converter_hold(struct converter *converter, const struct timed_record *timed,
		    struct error *err)
{
	return queue_add(&converter->queue, timed) || fail_memory(err);
}

bool converter_release(struct converter *converter, uint64_t horizon, struct error *err)
{
	const struct writer *writer = converter->pipeline->sink.writer;

	for (;;) {
		AUTO_FREE struct queued_record *next = queue_take(&converter->queue, horizon);

		if (!next)
			return true;
		if (!put_record(converter, next->timed, err))
			return false;
		if (++converter->unflushed < FLUSH_RECORDS && !writer_is_full(writer))
			continue;
		converter->unflushed = 0;
		if (!pipeline_advance(converter->pipeline, next->timed.time, err))
			return false;
	}
}

bool converter_finish(struct converter *converter, uint64_t time, struct error *err)
{
	map_each (entry, &converter->sums)
		if (!put_sums(converter, entry->a, time, err))
			return false;
	return true;
}

bool converter_write_caveats(const struct converter *converter, struct error *err)
{
	struct path overflows = path_printf(
		"perf's buffers overflowed %s time%s; if mappings were among what was lost, later "
		"frames may be unknown or misnamed",
		say_count(converter->overflows).text, plural(converter->overflows));
	struct path malformed =
		path_printf("left out of perf.data: %s malformed record%s",
			    say_count(converter->malformed).text, plural(converter->malformed));
	struct path missing = path_printf(
		"perf.data lacks the deferred user stack of %s sample%s: it was lost, or the thread "
		"was still in the kernel when the recording ended",
		say_count(converter->deferred.missing).text, plural(converter->deferred.missing));

	return (!converter->overflows ||
		pipeline_caveat(converter->pipeline, "", overflows.text, err)) &&
	       (!converter->malformed ||
		pipeline_caveat(converter->pipeline, "", malformed.text, err)) &&
	       (!converter->deferred.missing ||
		pipeline_caveat(converter->pipeline, "", missing.text, err)) &&
	       binaries_write_caveats(&converter->binaries, converter->pipeline, err) &&
	       imported_kernel_write_caveats(&converter->kernel, converter->pipeline, err);
}
