#include "reader/views/check/verify.h"

#include <errno.h>

#include <inttypes.h>

#include "base/io.h"
#include "base/text.h"
#include "base/units.h"
#include "format/index.h"
#include "reader/trace/damage.h"

struct verifier {
	struct trace *trace;
	struct chunk_header chunk;
	bool has_stray_time; /* in that chunk */
	struct segments segments;
};

static bool find_fault(struct verifier *verifier, const char *cause, struct error *err)
{
	return damage_take(verifier->trace, &(struct damage){ .cause = cause }) || fail_memory(err);
}

/* A reader that wants only some times goes by the chunks' spans, and by the index. */
static bool check_time(struct verifier *verifier, uint64_t time, struct error *err)
{
	const struct chunk_header *chunk = &verifier->chunk;

	if (!time || verifier->has_stray_time ||
	    (time >= chunk->span.first && time <= chunk->span.last))
		return true;
	verifier->has_stray_time = true;
	return find_fault(
		verifier,
		path_printf("chunk %" PRIu32 " has a time outside its stated span", chunk->sequence)
			.text,
		err);
}

static bool take_chunk(void *context, const struct chunk_header *header, struct error *err)
{
	struct verifier *verifier = context;
	struct segment_entry opened = { .offset = verifier->trace->decoded.chunk_offset };

	verifier->chunk = *header;
	verifier->has_stray_time = false;
	if ((header->flags & CHUNK_STARTS_SEGMENT) && !vec_push(&verifier->segments, opened))
		return fail_memory(err);
	if (verifier->segments.len && header->type != CHUNK_INDEX)
		time_span_join(&vec_last(&verifier->segments)->span, header->span);
	return true;
}

static bool take_record(void *context, const struct record *record, struct error *err)
{
	return check_time(context, record->time, err);
}

static bool take_sample(void *context, const struct sample *sample, struct error *err)
{
	struct trace *trace = ((struct verifier *)context)->trace;

	for (size_t i = sample->shared; i < sample->depth; i++)
		if (!trace_binary(trace, sample->frames[i].object))
			return fail_memory(err);
	return check_time(context, sample->time, err);
}

static bool take_mark(void *context, const struct mark *mark, struct error *err)
{
	return check_time(context, mark->time, err);
}

static bool check_index(struct verifier *verifier, struct error *err)
{
	AUTO(segments_free) struct segments listed = {};
	const struct segments *found = &verifier->segments;

	errno = 0;
	if (index_read(verifier->trace->input.fd, &listed) && listed.len == found->len &&
	    (!found->len || memcmp(listed.at, found->at, found->len * sizeof(*found->at)) == 0))
		return true;
	if (errno == ENOMEM)
		return fail_memory(err);
	return find_fault(verifier, "the index does not agree with the chunks", err);
}

bool trace_verify(struct trace *trace, struct error *err)
{
	struct verifier verifier = { .trace = trace };
	struct visitor visitor = { .context = &verifier,
				   .chunk = take_chunk,
				   .record = take_record,
				   .sample = take_sample,
				   .mark = take_mark };
	bool done = trace_load(trace, &visitor, err) &&
		    (!trace_is_sound(trace) || check_index(&verifier, err));

	segments_free(&verifier.segments);
	return done;
}

void trace_put_verdict(const struct trace *trace, FILE *out)
{
	AUTO(buffer_free) struct buffer damage = {};
	uint64_t samples = 0, marks = 0;

	vec_each (event, &trace->events) {
		samples += event_is_marker(event) ? 0 : event->cost.samples;
		marks += event->marks;
	}
	if (trace->damaged)
		damage_describe(trace, &damage);
	if (!trace->decoded.finished)
		buffer_printf(&damage, "%sunfinished: it was cut short, or is still being written",
			      damage.len ? "; " : "");
	text_put(out, trace->input.name);
	fprintf(out, ": %s; it has %s sample%s and %s mark%s\n",
		damage.len || damage.failed ? buffer_text(&damage) : "sound",
		say_count(samples).text, plural(samples), say_count(marks).text, plural(marks));
	if (trace->has_broken_origin || trace->repaired)
		fputs("It was made from a trace with gaps, which its reports tell of.\n", out);
}

int trace_mend_header(int fd)
{
	uint8_t head[FILE_HEADER_SIZE + CHUNK_HEADER_SIZE];
	AUTO(buffer_free) struct buffer right = {};
	AUTO_CLOSE int copy = -1;
	struct chunk_header first;

	if (!read_at(fd, head, sizeof(head), 0) || file_header_is_sealed(head) ||
	    !chunk_header_get(head + FILE_HEADER_SIZE, &first) || first.sequence)
		return -1;
	file_header_put(&right);
	copy = open_scratch();
	if (copy < 0 || right.failed || !write_all(copy, right.at, right.len) ||
	    lseek(fd, FILE_HEADER_SIZE, SEEK_SET) < 0 || !copy_stream(fd, copy))
		return -1;
	return take_fd(&copy);
}
