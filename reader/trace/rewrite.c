#include "reader/trace/rewrite.h"

#include "reader/trace/damage.h"

struct rewriter {
	const struct trace *trace;
	const struct rewrite_hooks *hooks;
	struct writer *writer;
	size_t chunks;
	struct map defined; /* the standing records that the writer has */
};

static void rewriter_free(struct rewriter *rewriter)
{
	writer_free(rewriter->writer);
	map_free(&rewriter->defined);
}

static bool flush(struct rewriter *rewriter, struct error *err)
{
	const struct rewrite_hooks *hooks = rewriter->hooks;

	return (!hooks->symbols || hooks->symbols(hooks->context, rewriter->writer, err)) &&
	       writer_flush(rewriter->writer, err);
}

/* A file that is still being written has grown since it was loaded. */
static bool is_loaded_part(const struct rewriter *rewriter)
{
	return rewriter->chunks <= rewriter->trace->chunk_starts.len;
}

static bool take_chunk(void *context, const struct chunk_header *header, struct error *err)
{
	struct rewriter *rewriter = context;

	return !rewriter->chunks++ ||
	       !((header->flags & CHUNK_STARTS_SEGMENT) || writer_is_full(rewriter->writer)) ||
	       flush(rewriter, err);
}

/* The writer restates definitions by itself, so it is given each only once. */
static bool take_record(void *context, const struct record *record, struct error *err)
{
	struct rewriter *rewriter = context;
	uint64_t id = record->type == RECORD_EVENT  ? record->event.id :
		      record->type == RECORD_STREAM ? record->stream.id :
		      record->type == RECORD_MARKER ? record->marker.event :
		      record->type == RECORD_ORIGIN ? record->origin.id :
						      0;

	if (!is_loaded_part(rewriter) || record->type == RECORD_OBJECT ||
	    record_is_of_samples(record) || record->type == RECORD_CAVEAT)
		return true;
	if (record->type == RECORD_MMAP3 &&
	    !map_get(&rewriter->trace->binary_by_id, record->mmap3.object, 0))
		return true;
	if (!record_is_timed(record)) {
		if (map_get(&rewriter->defined, record->type, id))
			return true;
		if (!map_put(&rewriter->defined, record->type, id, 1))
			return fail_memory(err);
	}
	return writer_record(rewriter->writer, record, err);
}

static bool take_sample(void *context, const struct sample *given, struct error *err)
{
	struct rewriter *rewriter = context;
	const struct rewrite_hooks *hooks = rewriter->hooks;
	struct sample sample = *given;

	return !is_loaded_part(rewriter) ||
	       ((!hooks->sample ||
		 hooks->sample(hooks->context, &sample, writer_segment(rewriter->writer), err)) &&
		writer_sample(rewriter->writer, &sample, err));
}

static bool take_symbol(void *context, const struct symbol *symbol, struct error *err)
{
	struct rewriter *rewriter = context;

	return !is_loaded_part(rewriter) || writer_symbol(rewriter->writer, symbol, err);
}

static bool take_marks(void *context, struct time_span span, struct cursor payload,
		       struct error *err)
{
	struct rewriter *rewriter = context;

	return !is_loaded_part(rewriter) || writer_copy_marks(rewriter->writer, span, payload, err);
}

static bool define_objects(struct rewriter *rewriter, struct error *err)
{
	vec_each (binary, &rewriter->trace->binaries) {
		struct record record = { .type = RECORD_OBJECT, .object = (*binary)->record };

		if (rewriter->hooks->object)
			rewriter->hooks->object(rewriter->hooks->context, *binary, &record.object);
		if (record.object.id != NO_OBJECT && !writer_record(rewriter->writer, &record, err))
			return false;
	}
	return true;
}

static bool put_caveat(struct rewriter *rewriter, struct caveat_record caveat, struct error *err)
{
	return writer_record(rewriter->writer,
			     &(struct record){ .type = RECORD_CAVEAT, .caveat = caveat }, err);
}

static bool state_gaps(struct rewriter *rewriter, struct error *err)
{
	const struct trace *trace = rewriter->trace;
	struct record loss = { .type = RECORD_LOSS,
			       .time = trace->span.last,
			       .loss = { .kind = LOSS_DAMAGE,
					 .count = trace->damaged + !trace->decoded.finished } };
	AUTO(buffer_free) struct buffer text = {};

	vec_each (caveat, &trace->caveats)
		if (!put_caveat(rewriter, *caveat, err))
			return false;
	if (!loss.loss.count)
		return true;
	buffer_printf(&text, "this is a copy of a trace that was %s",
		      trace->damaged ? "" : "unfinished");
	if (trace->damaged) {
		damage_describe(trace, &text);
		buffer_printf(&text, "%s", trace->decoded.finished ? "" : ", as is its end");
	}
	if (text.failed)
		return fail_memory(err);
	return put_caveat(rewriter,
			  (struct caveat_record){ .event = "", .text = buffer_text(&text) }, err) &&
	       writer_record(rewriter->writer, &loss, err);
}

bool trace_rewrite(const struct trace *trace, int fd, const struct rewrite_hooks *hooks,
		   struct error *err)
{
	AUTO(rewriter_free)
	struct rewriter rewriter = { .trace = trace,
				     .hooks = hooks,
				     .writer = writer_new(fd, COMPRESS_HARD) };
	struct visitor visitor = { .context = &rewriter,
				   .chunk = take_chunk,
				   .record = take_record,
				   .sample = take_sample,
				   .heap_break = take_sample,
				   .symbol = hooks->symbols ? NULL : take_symbol,
				   .marks_chunk = take_marks };
	struct decoded decoded;

	if (!rewriter.writer)
		return fail_memory(err);
	return define_objects(&rewriter, err) && state_gaps(&rewriter, err) &&
	       trace_decode(trace, &visitor, &decoded, err) && flush(&rewriter, err) &&
	       writer_finish(rewriter.writer, err);
}
