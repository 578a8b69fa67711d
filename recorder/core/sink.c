#include "recorder/core/sink.h"

#include "dso/symbolize/symbolizer.h"
#include "recorder/core/runtime.h"

/* With the longest wait, this keeps any chunk from being held for more than half a second. */
#define FLUSH_NS (400 * NS_PER_MS)

struct embedded_site {
	const struct object *object;
	uint64_t offset;
};

bool sink_open(struct sink *sink, int fd, struct objects *objects)
{
	*sink = (struct sink){ .writer = writer_new(fd, COMPRESS_QUICK),
			       .objects = objects,
			       .is_piped = lseek(fd, 0, SEEK_CUR) < 0 };
	return sink->writer;
}

void sink_close(struct sink *sink)
{
	map_each (entry, &sink->names.symbolizers)
		symbolizer_close(entry->value.pointer);
	map_free(&sink->names.symbolizers);
	map_free(&sink->names.seen);
	map_free(&sink->names.written);
	vec_free(&sink->names.pending);
	writer_free(sink->writer);
}

static void count_clock(struct clock_totals *clock, const struct record *record)
{
	if (record->type == RECORD_EVENT && !clock->period && event_covers_cpu_time(&record->event))
		*clock = (struct clock_totals){ .event = record->event.id,
						.flags = record->event.flags,
						.period = clock_period(&record->event) };
	else if (record->type == RECORD_COUNT && clock->period &&
		 record->count.event == clock->event)
		clock->counted_ns += record->count.count;
}

bool sink_record(struct sink *sink, const struct record *record, struct error *err)
{
	struct record_totals *totals = &sink->totals;

	count_clock(&totals->clock, record);
	if (record->type == RECORD_STREAM) {
		totals->has_markers |= streq(record->stream.source, MARKER_SOURCE) ||
				       streq(record->stream.source, PROBE_SOURCE);
	} else if (record->type == RECORD_EVENT) {
		totals->has_sampled_events |= !(record->event.flags & (EVENT_MARKER | EVENT_HEAP));
		totals->has_heap |= record->event.flags & EVENT_HEAP;
	} else if (record->type == RECORD_RUN_START) {
		sink->run = record->run;
	}
	return writer_record(sink->writer, record, err);
}

bool sink_gap(struct sink *sink, struct range gap, struct error *err)
{
	struct record record = { .type = RECORD_LOSS,
				 .time = gap.start,
				 .loss = { .kind = LOSS_GAP, .count = gap.end - gap.start } };

	return gap.end <= gap.start || writer_record(sink->writer, &record, err);
}

bool sink_loss(struct sink *sink, uint64_t time, struct loss_record loss, struct error *err)
{
	struct record record = { .type = RECORD_LOSS, .time = time, .loss = loss };
	struct record_totals *totals = &sink->totals;
	uint64_t *counts[] = { [LOSS_SAMPLES] = &totals->lost,
			       [LOSS_TASK_RECORDS] = &totals->lost_changes,
			       [LOSS_THROTTLED] = &totals->throttles,
			       [LOSS_MARKER_MEMORY] = &totals->lost };

	*counts[loss.kind] += loss.count;
	if (loss.kind == LOSS_SAMPLES && loss.event == totals->clock.event) {
		totals->clock.samples += loss.count;
		totals->clock.sampled_ns += loss.count * totals->clock.period;
	}
	return !loss.count || writer_record(sink->writer, &record, err);
}

bool sink_caveat(struct sink *sink, const char *event, const char *text, struct error *err)
{
	struct record record = { .type = RECORD_CAVEAT,
				 .caveat = { .event = event, .text = text } };

	return writer_record(sink->writer, &record, err);
}

static bool tell_growth(struct sink *sink, struct error *err)
{
	return !sink->on_growth || sink->is_full || sink->on_growth(sink->output, err);
}

bool sink_change(struct sink *sink, const struct record *record, struct error *err)
{
	return sink->is_full ||
	       (writer_record(sink->writer, record, err) && tell_growth(sink, err));
}

bool sink_sample(struct sink *sink, const struct sample *sample, struct error *err)
{
	if (sample->event == sink->totals.clock.event) {
		sink->totals.clock.samples++;
		sink->totals.clock.sampled_ns += sample->weight;
	}
	sink->totals.cut += sample->end >= STACK_FIRST_CUT;
	return writer_sample(sink->writer, sample, err) && tell_growth(sink, err);
}

struct mark_batch *sink_begin_marks(struct sink *sink, size_t size, struct error *err)
{
	struct mark_encoder *marks = writer_marks(sink->writer, err);
	struct mark_batch *batch = marks ? marks_begin(marks, size) : NULL;

	if (marks && !batch)
		error_set_memory(err);
	return batch;
}

bool sink_end_marks(struct sink *sink, const struct thread_record *thread, struct error *err)
{
	struct mark_encoder *marks = writer_marks(sink->writer, err);

	if (!marks || sink->is_full)
		return marks;
	sink->totals.marks += marks->batch.count;
	marks_end(marks, thread);
	return (!writer_is_full(sink->writer) || sink_flush(sink, false, err)) &&
	       tell_growth(sink, err);
}

static bool note_site(struct sink *sink, struct embedded_site site)
{
	struct embedded_names *names = &sink->names;
	uint32_t segment = writer_segment(sink->writer), id = site.object->record.id;

	if (names->segment != segment) {
		map_free(&names->seen);
		map_free(&names->written);
		names->segment = segment;
	}
	return map_get(&names->seen, id, site.offset) ||
	       (map_put(&names->seen, id, site.offset, 1) && vec_push(&names->pending, site));
}

bool sink_note_rare_frame(struct sink *sink, struct object *object, const struct frame *frame,
			  struct error *err)
{
	if ((object->record.flags & OBJECT_EMBEDDED) && !object->runtime &&
	    !note_site(sink,
		       (struct embedded_site){ .object = object, .offset = frame_site(frame) }))
		return fail_memory(err);
	return sink_note_file(sink, object, err);
}

bool sink_note_file(struct sink *sink, struct object *object, struct error *err)
{
	const struct host *host = &sink->objects->host;

	if (object->is_hit)
		return true;
	object->is_hit = true;
	return object->file.fd < 0 || !host->keep_file ||
	       host->keep_file(host->context, object, err);
}

bool sink_restate_frame(struct sink *sink, const struct frame *frame, struct error *err)
{
	struct object *object;

	if (frame->object == NO_OBJECT)
		return true;
	object = sink->objects->all.at[frame->object - 1];
	if (object->runtime)
		return object->runtime->ops->restate(object->runtime, object, frame_site(frame),
						     err);
	return sink_note_frame(sink, object, frame, err);
}

static bool embed_kernel(struct sink *sink, const struct embedded_site *site, struct error *err)
{
	const struct object_record *object = &site->object->record;
	const struct host *host = &sink->objects->host;
	struct place place = PLACE_UNKNOWN;
	struct symbol symbol = { .object = object->id, .places = &place, .depth = 1 };

	place.function = host->kernel_name(host->context, site->object, object->base + site->offset,
					   &symbol.range);
	if (!place.function || symbol.range.start < object->base ||
	    map_get(&sink->names.written, object->id, symbol.range.start))
		return true;
	if (!map_put(&sink->names.written, object->id, symbol.range.start, 1))
		return fail_memory(err);
	symbol.range.start -= object->base;
	symbol.range.end -= object->base;
	return writer_symbol(sink->writer, &symbol, err);
}

static struct symbolizer *find_symbolizer(struct embedded_names *names, const struct object *object)
{
	static const struct listener nobody;
	struct dso_files files = { .binary = object->file.fd,
				   .debug = -1,
				   .label = object->record.path };
	struct symbolizer *symbolizer = map_get_pointer(&names->symbolizers, object->record.id, 0);
	struct error ignored;

	if (symbolizer || object->file.fd < 0)
		return symbolizer;
	symbolizer = symbolizer_open(&files, NAME_FUNCTIONS, &nobody, &ignored);
	if (!symbolizer || map_put_pointer(&names->symbolizers, object->record.id, 0, symbolizer))
		return symbolizer;
	symbolizer_close(symbolizer);
	return NULL;
}

static bool embed_image(struct sink *sink, const struct embedded_site *site, struct error *err)
{
	struct symbolizer *symbolizer = find_symbolizer(&sink->names, site->object);
	struct symbol symbol = { .range = { .start = site->offset, .end = site->offset + 1 },
				 .object = site->object->record.id };
	struct places places = {};
	uint64_t address;
	bool done;

	if (!symbolizer || !loads_address(site->object->record.loads, site->offset, &address))
		return true;
	done = symbolizer_lookup(symbolizer, address, &places, err);
	symbol.places = places.at;
	symbol.depth = places.len;
	done = done && (!places.len || writer_symbol(sink->writer, &symbol, err));
	vec_free(&places);
	return done;
}

static int compare_sites(const void *left, const void *right)
{
	const struct embedded_site *a = left, *b = right;

	return COMPARE(a->object->record.id, b->object->record.id) ?: COMPARE(a->offset, b->offset);
}

/* Unless `wait`, it leaves for later what the host and the runtimes are not ready for. */
static bool gather(struct sink *sink, bool wait, struct error *err)
{
	const struct host *host = &sink->objects->host;
	bool has_names = true;

	if (host->collect && !host->collect(host->context, wait, &has_names, err))
		return false;
	for (struct runtime *each = sink->objects->runtimes; each; each = each->next)
		if (!each->ops->flush(each, wait, err))
			return false;
	if (!has_names)
		return true;
	vec_sort(&sink->names.pending, compare_sites);
	vec_each (site, &sink->names.pending)
		if (!(site->object->record.kind == OBJECT_VDSO ? embed_image(sink, site, err) :
								 embed_kernel(sink, site, err)))
			return false;
	sink->names.pending.len = 0;
	return true;
}

bool sink_flush(struct sink *sink, bool wait, struct error *err)
{
	return gather(sink, wait, err) && writer_flush(sink->writer, err);
}

bool sink_finish(struct sink *sink, bool wait, struct error *err)
{
	if (!gather(sink, wait, err) || !writer_finish(sink->writer, err))
		return false;
	sink->totals.bytes = writer_size(sink->writer);
	return true;
}

bool sink_restart(struct sink *sink, int fd, struct error *err)
{
	sink->is_restarted = true;
	return writer_restart(sink->writer, fd, err);
}

/* Each write is followed by two, since it may hold marks that are newer than the first. */
static bool checkpoint(struct sink *sink, struct error *err)
{
	if (writer_size(sink->writer) != sink->checked_size)
		sink->checkpoints_owed = 2;
	if (!sink->is_piped || sink->is_behind || !sink->checkpoints_owed)
		return true;
	sink->checkpoints_owed--;
	if (!writer_checkpoint(sink->writer, sink->time, err))
		return false;
	sink->checked_size = writer_size(sink->writer);
	return true;
}

bool sink_advance(struct sink *sink, uint64_t time, struct error *err)
{
	sink->time = time;
	if (time - sink->flushed_at < FLUSH_NS && !writer_is_full(sink->writer))
		return true;
	sink->flushed_at = time;
	return sink_flush(sink, false, err) && checkpoint(sink, err);
}
