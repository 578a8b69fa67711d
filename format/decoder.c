#include "format/decoder.h"

#include <inttypes.h>

#include "format/columns.h"
#include "format/heap_breaks.h"
#include "format/wait_table.h"

/* Of decoding one payload. A malformed one is damage; any other failure ends the reading. */
enum verdict {
	GOOD,
	MALFORMED,
	STOP,
};

struct decoder {
	const struct visitor *visitor;
	struct decoded *result;
	struct chunk_source source;
	struct predictor predictor;
	struct wait_table waits;
	uint64_t segment_offset;
	struct arena scratch;
	struct strings marker_types; /* by event */
	struct pool strings;
	uint32_t sequence; /* the next that is due */
	/* Whether the segment is unbroken so far. Without that, samples cannot be decoded. */
	bool intact;
	bool lost_count;	 /* damage hid a header, so a jump in the sequence is no news */
	struct time_span latest; /* of the last chunk that had times */
	uint64_t samples_start;	 /* of the last chunk of them */
	struct heap_breaks breaks;
};

void decoder_free(struct decoder *decoder)
{
	if (!decoder)
		return;
	chunk_source_free(&decoder->source);
	predictor_free(&decoder->predictor);
	wait_table_free(&decoder->waits);
	heap_breaks_free(&decoder->breaks);
	arena_free(&decoder->scratch);
	vec_free(&decoder->marker_types);
	pool_free(&decoder->strings);
	free(decoder);
}

/* Marks depend on nothing else, so a marker holds even where its segment is broken. */
static enum verdict define_marker(struct decoder *decoder, const struct marker_record *marker,
				  struct error *err)
{
	const char *types = pool_string(&decoder->strings, marker->types), **known;

	if (!types || !vec_extend(&decoder->marker_types, marker->event + 1)) {
		error_set_memory(err);
		return STOP;
	}
	known = &decoder->marker_types.at[marker->event];
	if (!mark_types_are_valid(types) || (*known && *known != types)) {
		error_set(err, "a marker's types are not valid, or not those that it had");
		return MALFORMED;
	}
	*known = types;
	return GOOD;
}

static enum verdict define(struct decoder *decoder, const struct record *record, struct error *err)
{
	bool kept = true;

	if (record->type == RECORD_MARKER)
		return define_marker(decoder, &record->marker, err);
	/* It would lend its file's names to addresses that no mapping covers. */
	if (record->type == RECORD_OBJECT && record->object.id == NO_OBJECT) {
		error_set(err, "object 0 cannot be defined");
		return MALFORMED;
	}
	if (!decoder->intact)
		return GOOD;
	if (record->type == RECORD_WAKER || record->type == RECORD_LOCK)
		return wait_table_define(&decoder->waits, record, err) ? GOOD : MALFORMED;
	if (record->type == RECORD_THREAD) {
		if (record->thread.id != decoder->predictor.tracks.len) {
			error_set(err, "threads are not numbered in order");
			return MALFORMED;
		}
		kept = predictor_add_thread(&decoder->predictor, &record->thread);
	} else if (record->type == RECORD_EVENT) {
		if (predictor_contradicts(&decoder->predictor, &record->event)) {
			error_set(
				err,
				"an event is defined again with another period, unit or attribute");
			return MALFORMED;
		}
		kept = predictor_add_event(&decoder->predictor, &record->event);
	}
	return (kept && heap_breaks_define(&decoder->breaks, record)) || fail_memory(err) ? GOOD :
											    STOP;
}

static enum verdict decode_records(struct decoder *decoder, struct cursor in, bool timed,
				   struct error *err)
{
	const struct visitor *visitor = decoder->visitor;

	while (in.left) {
		struct record record;
		enum verdict verdict;

		if (!record_decode(&in, &decoder->scratch, &record, err))
			return MALFORMED;
		if (!record.type)
			continue;
		if (record_is_timed(&record) != timed) {
			error_set(err, "%s record: it is in the wrong type of chunk",
				  record_name(record.type));
			return MALFORMED;
		}
		verdict = define(decoder, &record, err);
		if (verdict != GOOD)
			return verdict;
		if (visitor->record && !visitor->record(visitor->context, &record, err))
			return STOP;
	}
	return GOOD;
}

static enum verdict decode_samples(struct decoder *decoder, struct cursor in, struct error *err)
{
	const struct visitor *visitor = decoder->visitor;
	struct column_decoder columns;
	struct sample sample = { .segment_offset = decoder->segment_offset };

	if (!decoder->intact) {
		error_set(err, "its samples depend on an earlier chunk that was lost");
		return MALFORMED;
	}
	if (!columns_open(&columns, in, err))
		return MALFORMED;
	while (columns.left) {
		if (!columns_decode(&columns, &decoder->predictor, &sample, err) ||
		    !wait_table_resolve(&decoder->waits, &sample, err))
			return MALFORMED;
		if (visitor->sample && !visitor->sample(visitor->context, &sample, err))
			return STOP;
	}
	return GOOD;
}

static enum verdict decode_symbols(struct decoder *decoder, struct cursor in, struct error *err)
{
	const struct visitor *visitor = decoder->visitor;
	struct symbol_decoder symbols;
	struct symbol symbol;

	if (!symbols_open(&symbols, in, &decoder->scratch, err))
		return MALFORMED;
	while (symbols.left) {
		if (!symbols_decode(&symbols, &symbol, err))
			return MALFORMED;
		if (visitor->symbol && !visitor->symbol(visitor->context, &symbol, err))
			return STOP;
	}
	return GOOD;
}

static enum verdict decode_marks(struct decoder *decoder, const struct chunk *chunk,
				 struct error *err)
{
	const struct visitor *visitor = decoder->visitor;
	struct time_span span = chunk->header.span;
	struct mark_decoder marks;
	struct mark mark;

	if (!marks_open(&marks, chunk->payload, &decoder->marker_types, &decoder->scratch, err))
		return MALFORMED;
	while (marks_remain(&marks)) {
		if (!marks_decode(&marks, &mark, err))
			return MALFORMED;
		if (visitor->mark && !visitor->mark(visitor->context, &mark, err))
			return STOP;
		/* A copy must not repeat a span that was wrong. */
		time_span_add(&span, mark.time);
	}
	if (visitor->marks_chunk &&
	    !visitor->marks_chunk(visitor->context, span, chunk->payload, err))
		return STOP;
	return GOOD;
}

static enum verdict decode_payload(struct decoder *decoder, const struct chunk *chunk,
				   struct error *err)
{
	const struct chunk_header *header = &chunk->header;

	arena_free(&decoder->scratch);
	if (header->codec <= CODEC_ZSTD) {
		switch (header->type) {
		case CHUNK_METADATA:
		case CHUNK_TIMELINE:
			return decode_records(decoder, chunk->payload,
					      header->type == CHUNK_TIMELINE, err);
		case CHUNK_SAMPLES:
			return decode_samples(decoder, chunk->payload, err);
		case CHUNK_SYMBOLS:
			return decode_symbols(decoder, chunk->payload, err);
		case CHUNK_MARKS:
			return decode_marks(decoder, chunk, err);
		case CHUNK_INDEX:
		case CHUNK_CHECKPOINT:
			return GOOD;
		default:
			break;
		}
	}
	if (!(header->flags & CHUNK_MUST_UNDERSTAND))
		return GOOD;
	error_set(err,
		  "chunk %" PRIu32 " has type %u and codec %u, which this reader does not know; "
		  "use a newer tr",
		  header->sequence, header->type, header->codec);
	return STOP;
}

/* Reports the damage that `err` describes. */
static bool report(struct decoder *decoder, const struct chunk *chunk, struct time_span span,
		   bool hides_times, struct error *err)
{
	struct error cause = *err;
	struct damage damage = { .cause = cause.text, .span = span, .hides_times = hides_times };

	/* A chunk that is hidden starts no earlier than the last of its type. */
	if (hides_times || (span.first && chunk->header.type == CHUNK_SAMPLES))
		heap_breaks_lose(&decoder->breaks,
				 hides_times ? decoder->samples_start : span.first);
	if (chunk->has_header)
		error_prefix(&cause, "chunk %" PRIu32 " at byte %" PRIu64, chunk->header.sequence,
			     chunk->offset);
	else
		error_prefix(&cause, "at byte %" PRIu64, chunk->offset);
	return !decoder->visitor->damage ||
	       decoder->visitor->damage(decoder->visitor->context, &damage, err);
}

static bool lose_payload(struct decoder *decoder, const struct chunk *chunk, struct error *err)
{
	/* Samples build on metadata and on each other, and on nothing else. */
	if (chunk->header.type == CHUNK_METADATA || chunk->header.type == CHUNK_SAMPLES)
		decoder->intact = false;
	return report(decoder, chunk, chunk->header.span, false, err);
}

static bool lose_header(struct decoder *decoder, const struct chunk *chunk, struct error *err)
{
	struct time_span span = decoder->latest;

	decoder->intact = false;
	decoder->lost_count = true;
	return report(decoder, chunk, span, true, err);
}

/* Notices chunks that are missing though no header is damaged. */
static bool check_sequence(struct decoder *decoder, const struct chunk *chunk, struct error *err)
{
	struct time_span span = decoder->latest;

	if (chunk->header.sequence == decoder->sequence || decoder->lost_count)
		return true;
	decoder->intact = false;
	error_set(err, "chunk %" PRIu32 " was due here", decoder->sequence);
	time_span_add(&span, chunk->header.span.first);
	return report(decoder, chunk, span, true, err);
}

/* Takes in what a header says, which holds whatever became of the payload. */
static bool take_header(struct decoder *decoder, const struct chunk *chunk, struct error *err)
{
	if (!check_sequence(decoder, chunk, err))
		return false;
	decoder->sequence = chunk->header.sequence + 1;
	decoder->lost_count = false;
	if (chunk->header.span.first)
		decoder->latest = chunk->header.span;
	if (chunk->header.type == CHUNK_SAMPLES)
		decoder->samples_start = chunk->header.span.first;
	if (!(chunk->header.flags & CHUNK_STARTS_SEGMENT))
		return true;
	decoder->intact = true;
	decoder->result->segments++;
	decoder->segment_offset = chunk->offset;
	wait_table_free(&decoder->waits);
	return predictor_reset(&decoder->predictor) || fail_memory(err);
}

static bool take_payload(struct decoder *decoder, const struct chunk *chunk, struct error *err)
{
	const struct visitor *visitor = decoder->visitor;
	enum verdict verdict;

	if (!heap_breaks_give(&decoder->breaks, visitor, err))
		return false;
	decoder->result->chunk_offset = chunk->offset;
	if (visitor->chunk && !visitor->chunk(visitor->context, &chunk->header, err))
		return false;
	verdict = chunk->is_skipped ? GOOD : decode_payload(decoder, chunk, err);
	decoder->result->finished = chunk->header.type == CHUNK_INDEX;
	return verdict == GOOD ||
	       (verdict == MALFORMED && !err->is_memory && lose_payload(decoder, chunk, err));
}

/* If the chunk is not whole, `err` says why. */
static bool take_chunk(struct decoder *decoder, const struct chunk *chunk, bool whole,
		       struct error *err)
{
	struct error cause;

	if (!chunk->has_header)
		return lose_header(decoder, chunk, err);
	if (chunk->header.sequence < decoder->sequence) {
		decoder->intact = false;
		error_set(err, "it is repeated or out of order");
		return report(decoder, chunk, (struct time_span){}, false, err);
	}
	if (whole)
		return take_header(decoder, chunk, err) && take_payload(decoder, chunk, err);
	cause = *err;
	if (!take_header(decoder, chunk, err))
		return false;
	*err = cause;
	return lose_payload(decoder, chunk, err);
}

/* What follows the index may be another trace, whose ids mean other things: it is not decoded. */
static bool take_rest(struct decoder *decoder, struct error *err)
{
	struct chunk rest = { .offset = decoder->source.offset };

	if (!chunk_source_drain(&decoder->source, err))
		return false;
	decoder->result->size = decoder->source.offset;
	if (!decoder->result->finished || decoder->source.offset == rest.offset)
		return true;
	error_set(err, "the file goes on after the end of the trace");
	return report(decoder, &rest, (struct time_span){}, false, err);
}

/* The same goes for a trace that follows an unfinished one. */
static bool take_other_trace(struct decoder *decoder, const struct chunk *chunk, struct error *err)
{
	error_set(err, "another trace starts here, and is not read");
	return report(decoder, chunk, (struct time_span){}, false, err) && take_rest(decoder, err);
}

static struct decoder *open_decoder(struct cursor head, int fd, const struct excerpt *excerpt,
				    const struct visitor *visitor, struct decoded *result,
				    struct error *err)
{
	struct decoder *decoder = malloc(sizeof(*decoder));

	*result = (struct decoded){};
	if (!decoder) {
		error_set_memory(err);
		return NULL;
	}
	*decoder = (struct decoder){ .visitor = visitor,
				     .result = result,
				     .lost_count =
					     excerpt && excerpt->bytes.start > FILE_HEADER_SIZE };
	if (excerpt ? !chunk_source_open_excerpt(&decoder->source, fd, excerpt, err) :
		      !chunk_source_open(&decoder->source, head, fd, err)) {
		decoder_free(decoder);
		return NULL;
	}
	result->version = decoder->source.version;
	return decoder;
}

struct decoder *decoder_new(int fd, const struct visitor *visitor, struct decoded *result,
			    struct error *err)
{
	return open_decoder(cursor_over(NULL, 0), fd, NULL, visitor, result, err);
}

bool decoder_step(struct decoder *decoder, bool *is_over, struct error *err)
{
	struct chunk chunk;
	enum chunk_outcome outcome = decoder->result->finished ?
					     CHUNK_END :
					     chunk_source_next(&decoder->source, &chunk, err);

	*is_over = true;
	if (outcome == CHUNK_END)
		return take_rest(decoder, err);
	if (outcome == CHUNK_FAILED)
		return false;
	if (chunk.has_header && chunk.header.sequence == 0 && decoder->sequence > 0)
		return take_other_trace(decoder, &chunk, err);
	*is_over = false;
	return take_chunk(decoder, &chunk, outcome == CHUNK_READ, err);
}

/* It frees the decoder, which may be NULL after a failure. */
static bool run_to_end(struct decoder *decoder, struct error *err)
{
	bool done = decoder, is_over = false;

	while (done && !is_over)
		done = decoder_step(decoder, &is_over, err);
	decoder_free(decoder);
	return done;
}

bool decode_trace(struct cursor head, int fd, const struct visitor *visitor, struct decoded *result,
		  struct error *err)
{
	return run_to_end(open_decoder(head, fd, NULL, visitor, result, err), err);
}

bool decode_excerpt(int fd, const struct excerpt *excerpt, const struct visitor *visitor,
		    struct decoded *result, struct error *err)
{
	return run_to_end(open_decoder(cursor_over(NULL, 0), fd, excerpt, visitor, result, err),
			  err);
}
