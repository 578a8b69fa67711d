#include "reader/trace/marks/tracepoint.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "base/io.h"
#include "base/library.h"
#include "reader/trace/marks/print_check.h"

#define PRINT_HEADING "print fmt:"
/* Of CPU time. The kernel's longest formats take a few milliseconds. */
#define TRIAL_US 250000
#define MOST_WIDENED 64
#define LONGEST_OPERAND 256

/* clang-format off */
#define FUNCTIONS(each)                                                                            \
	each(tep_alloc) each(tep_free) each(tep_set_loglevel) each(tep_set_long_size)              \
	each(tep_set_file_bigendian) each(tep_parse_format) each(tep_print_event)                  \
	each(tep_read_number) each(trace_seq_init) each(trace_seq_reset) each(trace_seq_destroy)
/* clang-format on */

struct tracepoint {
	struct {
		FUNCTIONS(LIBRARY_MEMBER)
	} library;
	struct tep_handle *tep;
	struct tep_event *event; /* NULL if the format cannot be used */
	bool has_text;		 /* else only its fields could be parsed */
	bool is_big_endian;
	struct trace_seq text;
	/* The payload, zeros for the library to read on into, fields that were widened, and a NUL.
	 */
	uint8_t padded[PRINT_REACH + MOST_WIDENED * sizeof(uint64_t) + 1];
};

static bool fields_are_sane(const struct tep_format_field *field)
{
	for (; field; field = field->next)
		if (field->offset < 0 || field->offset > UINT16_MAX || field->size < 0 ||
		    field->size > UINT16_MAX)
			return false;
	return true;
}

static bool parse(struct tracepoint *tracepoint, const char *format)
{
	if (tracepoint->library.tep_parse_format(tracepoint->tep, &tracepoint->event, format,
						 strlen(format), "tr") != 0 ||
	    !tracepoint->event || !fields_are_sane(tracepoint->event->format.common_fields) ||
	    !fields_are_sane(tracepoint->event->format.fields))
		tracepoint->event = NULL;
	return tracepoint->event;
}

_Noreturn static void run_trial(struct tracepoint *tracepoint, const char *format, int verdict)
{
	sigset_t none;

	/* It is to end in silence: with no handler of the program's, no message and no core. */
	for (int number = 1; number < SIGRTMIN; number++)
		signal(number, SIG_DFL);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	prctl(PR_SET_DUMPABLE, 0);
	if (verdict != STDERR_FILENO)
		close(STDERR_FILENO);
	setitimer(ITIMER_PROF, &(struct itimerval){ .it_value.tv_usec = TRIAL_US }, NULL);
	if (!parse(tracepoint, format))
		_exit(1);
	tracepoint->library.tep_free(tracepoint->tep);
	_exit(!write_all(verdict, "", 1));
}

/* Some malformed formats crash the library's parser or never end, so a child tries each first. */
static bool parse_with_care(struct tracepoint *tracepoint, const char *format, struct error *err)
{
	AUTO_CLOSE int from = -1;
	AUTO_CLOSE int to = -1;
	int ends[2];
	pid_t child;

	if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0)
		return fail_errno(err, "cannot check a tracepoint's format");
	from = ends[0];
	to = ends[1];
	child = fork();
	if (child < 0)
		return fail_errno(err, "cannot start a process to check a tracepoint's format");
	if (!child)
		run_trial(tracepoint, format, to);
	/* The status is of no use to a program that ignores SIGCHLD, but the wait is. */
	TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
	if (read(from, &(char){ 0 }, 1) == 1)
		parse(tracepoint, format);
	return true;
}

/* Whether the text up to the closing parenthesis has an operator that is in no inner one. */
static bool has_operator(const char *at)
{
	const char *start = at;

	for (unsigned depth = 0; *at && at - start < LONGEST_OPERAND && (depth || *at != ')');
	     at++) {
		depth += (*at == '(') - (*at == ')');
		if (starts_with(at, "->"))
			at++;
		else if (!depth && strchr("+-<>&|^?=/%*", *at) && !starts_with(at, "*)"))
			return true;
	}
	return false;
}

/*
 * The library reads `a % (b << c)` as `(a % b) << c`, but keeps together what has a cast. This one
 * changes no value.
 */
static void guard_parentheses(const char *format, struct buffer *out)
{
	const char *at = strstr(format, PRINT_HEADING) ?: strchr(format, '\0');
	bool is_quoted = false;
	char last = ' ';

	buffer_bytes(out, format, at - format);
	for (; *at; at++) {
		if (*at == '(' && !is_quoted && strchr("+-<>&|^=/%*", last) && has_operator(at + 1))
			buffer_printf(out, "(long)");
		is_quoted ^= *at == '"';
		if (*at == '\\' && at[1])
			buffer_bytes(out, at++, 1);
		buffer_bytes(out, at, 1);
		if (*at != ' ')
			last = *at;
	}
	buffer_bytes(out, "", 1);
}

static bool take_format(struct tracepoint *tracepoint, const char *format, struct error *err)
{
	AUTO(buffer_free) struct buffer fields = {};
	AUTO(buffer_free) struct buffer guarded = {};
	const char *print = strstr(format, PRINT_HEADING);

	guard_parentheses(format, &guarded);
	if (guarded.failed)
		return fail_memory(err);
	if (!parse_with_care(tracepoint, buffer_text(&guarded), err))
		return false;
	tracepoint->has_text = tracepoint->event;
	if (tracepoint->has_text || !print)
		return true;
	buffer_printf(&fields, "%.*s" PRINT_HEADING " \"\"\n", (int)(print - format), format);
	return fields.failed ? fail_memory(err) :
			       parse_with_care(tracepoint, buffer_text(&fields), err);
}

struct tracepoint *tracepoint_new(const char *format, const struct stream_record *stream,
				  struct error *err)
{
	static const char *const names[] = { FUNCTIONS(LIBRARY_NAME) NULL };
	struct tracepoint *tracepoint = calloc(1, sizeof(*tracepoint));

	error_set_memory(err);
	if (!tracepoint || !library_load("libtraceevent.so.1", names, &tracepoint->library, err) ||
	    !(tracepoint->tep = tracepoint->library.tep_alloc())) {
		error_prefix(err, "kernel tracepoints need libtraceevent");
		free(tracepoint);
		return NULL;
	}
	tracepoint->library.tep_set_loglevel(TEP_LOG_NONE);
	tracepoint->library.tep_set_long_size(tracepoint->tep, stream->long_size == 4 ? 4 : 8);
	tracepoint->library.tep_set_file_bigendian(
		tracepoint->tep, stream->big_endian ? TEP_BIG_ENDIAN : TEP_LITTLE_ENDIAN);
	tracepoint->library.trace_seq_init(&tracepoint->text);
	tracepoint->is_big_endian = stream->big_endian;
	if (take_format(tracepoint, format, err))
		return tracepoint;
	tracepoint_free(tracepoint);
	return NULL;
}

void tracepoint_free(struct tracepoint *tracepoint)
{
	if (!tracepoint)
		return;
	tracepoint->library.trace_seq_destroy(&tracepoint->text);
	tracepoint->library.tep_free(tracepoint->tep);
	free(tracepoint);
}

static struct cursor payload_of(const struct mark *mark)
{
	if (mark->types[0] != TYPE_STRING)
		return cursor_over(NULL, 0);
	return cursor_over(mark->values[0].text.at, MIN(mark->values[0].text.len, UINT16_MAX));
}

static void put_hex(struct buffer *out, struct cursor bytes)
{
	buffer_printf(out, "%s", "");
	while (bytes.left)
		buffer_printf(out, "%02x", cursor_u8(&bytes));
}

/* A dynamic field holds the length and the place of its bytes. */
static struct cursor bytes_of(const struct tracepoint *tracepoint,
			      const struct tep_format_field *field, struct cursor payload)
{
	struct cursor rest = payload, own;
	uint64_t where;

	cursor_take(&rest, field->offset);
	own = field->size ? cursor_take(&rest, field->size) : rest;
	if (!(field->flags & TEP_FIELD_IS_DYNAMIC) || own.left != sizeof(uint32_t))
		return own;
	where = tracepoint->library.tep_read_number(tracepoint->tep, own.at, sizeof(uint32_t));
	rest = field->flags & TEP_FIELD_IS_RELATIVE ? rest : payload;
	cursor_take(&rest, where & 0xffff);
	return cursor_take(&rest, where >> 16);
}

static void put_bytes(const struct tracepoint *tracepoint, const struct tep_format_field *field,
		      struct cursor payload, struct buffer *out)
{
	struct cursor bytes = bytes_of(tracepoint, field, payload);

	if ((field->flags & TEP_FIELD_IS_STRING) && bytes.left)
		buffer_printf(out, "%.*s", (int)bytes.left, (const char *)bytes.at);
	else
		put_hex(out, bytes);
}

static void put_field(const struct tracepoint *tracepoint, const struct tep_format_field *field,
		      const struct print_input *input, struct buffer *out)
{
	uint64_t number;

	if (!field_number(field, input, &number))
		put_bytes(tracepoint, field, input->payload, out);
	else if (field->flags & TEP_FIELD_IS_SIGNED)
		buffer_printf(out, "%" PRId64, (int64_t)number);
	else
		buffer_printf(out, field->flags & TEP_FIELD_IS_POINTER ? "%#" PRIx64 : "%" PRIu64,
			      number);
}

static void put_fields(const struct tracepoint *tracepoint, const struct print_input *input,
		       struct buffer *out)
{
	const struct tep_format_field *fields = tracepoint->event->format.fields;

	buffer_printf(out, "%s", "");
	for (const struct tep_format_field *field = fields; field; field = field->next) {
		buffer_printf(out, "%s%s=", field == fields ? "" : " ", field->name);
		put_field(tracepoint, field, input, out);
	}
}

static const struct tep_format_field *field_at(const struct tracepoint *tracepoint, size_t index)
{
	const struct tep_format_field *field =
		tracepoint->event ? tracepoint->event->format.fields : NULL;

	while (field && index--)
		field = field->next;
	return field;
}

const char *tracepoint_field_name(const struct tracepoint *tracepoint, size_t index)
{
	const struct tep_format_field *field = field_at(tracepoint, index);

	return field ? field->name : NULL;
}

void tracepoint_field_text(const struct tracepoint *tracepoint, const struct mark *mark,
			   size_t index, struct buffer *out)
{
	put_field(tracepoint, field_at(tracepoint, index),
		  &(struct print_input){ .payload = payload_of(mark),
					 .is_big_endian = tracepoint->is_big_endian },
		  out);
}

/*
 * The library extends no sign, so for as long as it prints, a negative field is one of 64 bits that
 * lies behind all else.
 */
static void print_payload(struct tracepoint *tracepoint, const struct print_input *input)
{
	struct tep_record record = { .size = (int)input->payload.left, .data = tracepoint->padded };
	struct {
		struct tep_format_field *field;
		int offset, size;
	} moved[MOST_WIDENED];
	size_t count = 0;
	uint64_t number;

	for (struct tep_format_field *field = tracepoint->event->format.fields;
	     field && count < MOST_WIDENED; field = field->next) {
		if (!field_is_negative(field, input, &number))
			continue;
		moved[count].field = field;
		moved[count].offset = field->offset;
		moved[count].size = field->size;
		field->offset = (int)(PRINT_REACH + count++ * sizeof(number));
		field->size = sizeof(number);
		number = input->is_big_endian ? htobe64(number) : htole64(number);
		memcpy(tracepoint->padded + field->offset, &number, sizeof(number));
		record.size = field->offset + field->size;
	}
	tracepoint->library.tep_print_event(tracepoint->tep, &tracepoint->text, &record, "%s",
					    TEP_PRINT_INFO);
	while (count--) {
		moved[count].field->offset = moved[count].offset;
		moved[count].field->size = moved[count].size;
	}
}

void tracepoint_text(struct tracepoint *tracepoint, const struct mark *mark, struct buffer *out)
{
	uint8_t *padded = tracepoint->padded;
	struct cursor payload = payload_of(mark);
	struct print_input input = { .payload = payload,
				     .is_big_endian = tracepoint->is_big_endian };
	struct trace_seq *text = &tracepoint->text;

	if (!tracepoint->event || !payload.left) {
		put_hex(out, payload);
		return;
	}
	if (!tracepoint->has_text || !print_is_safe(tracepoint->event, &input)) {
		put_fields(tracepoint, &input, out);
		return;
	}
	memcpy(padded, payload.at, payload.left);
	tracepoint->library.trace_seq_reset(text);
	print_payload(tracepoint, &input);
	memset(padded, 0, payload.left);
	buffer_printf(out, "%.*s",
		      (int)(text->len - (text->len && text->buffer[text->len - 1] == '\n')),
		      text->buffer);
}

static void write_field(const struct tracepoint *tracepoint, const struct tep_format_field *field,
			struct cursor payload, struct json *json, const char *key,
			struct buffer *scratch)
{
	uint64_t number;

	if (!field_number(field,
			  &(struct print_input){ .payload = payload,
						 .is_big_endian = tracepoint->is_big_endian },
			  &number)) {
		scratch->len = 0;
		put_bytes(tracepoint, field, payload, scratch);
		json_string(json, key, buffer_text(scratch));
	} else if (field->flags & TEP_FIELD_IS_SIGNED) {
		json_sint(json, key, (int64_t)number);
	} else {
		json_uint(json, key, number);
	}
}

void tracepoint_json(struct tracepoint *tracepoint, const struct mark *mark, struct json *json,
		     struct buffer *scratch)
{
	const struct tep_format_field *fields =
		tracepoint->event ? tracepoint->event->format.fields : NULL;

	json_array(json, "args");
	for (const struct tep_format_field *field = fields; field; field = field->next)
		write_field(tracepoint, field, payload_of(mark), json, NULL, scratch);
	json_end_array(json);
	json_object(json, "fields");
	for (const struct tep_format_field *field = fields; field; field = field->next)
		write_field(tracepoint, field, payload_of(mark), json, field->name, scratch);
	json_end_object(json);
}
