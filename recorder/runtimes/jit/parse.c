#include "recorder/runtimes/jit/parse.h"

#include <ctype.h>

#include "agent/code_log.h"

#define DUMP_MAGIC 0x4a695444
#define DUMP_COUNTS_TICKS 1
#define LONGEST_LINE (64 * KIB)
#define MOST_PADDING 8
#define LARGEST_RECORD (16 * MIB)
/* In a jitdump's lines, for the same file as before. */
#define SAME_FILE "\xff"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

enum {
	DUMP_LOAD = 0,
	DUMP_MOVE = 1,
	DUMP_DEBUG_INFO = 2,
};

static bool set_range(struct jit_record *record, uint64_t start, uint64_t size)
{
	record->range = (struct range){ .start = start, .end = start + size };
	return record->range.end > start;
}

static bool skip_text(struct cursor *in, const char *text)
{
	size_t len = strlen(text);

	if (in->left < len || memcmp(in->at, text, len) != 0)
		return false;
	cursor_take(in, len);
	return true;
}

static bool skip_blanks(struct cursor *in)
{
	size_t before = in->left;

	while (in->left && isblank(*in->at))
		cursor_take(in, 1);
	return in->left < before;
}

/* A number, and the blanks that must follow it. */
static bool take_hex(struct cursor *in, uint64_t *value)
{
	size_t digits = 0;

	skip_text(in, "0x");
	for (*value = 0; in->left && isxdigit(*in->at); digits++) {
		int digit = tolower(cursor_u8(in));

		if (*value >> 60)
			return false;
		*value = *value << 4 | (unsigned)(isdigit(digit) ? digit - '0' : digit - 'a' + 10);
	}
	return digits && skip_blanks(in);
}

enum jit_parse perf_map_parse(struct cursor *in, struct jit_record *record)
{
	const uint8_t *end = in->left ? memchr(in->at, '\n', MIN(in->left, LONGEST_LINE)) : NULL;
	struct cursor line;
	uint64_t start, size;

	if (!end)
		return in->left < LONGEST_LINE ? PARSE_SHORT : PARSE_BROKEN;
	line = cursor_take(in, end - in->at);
	cursor_take(in, 1);
	*record = (struct jit_record){ .kind = JIT_OTHER };
	while (line.left && isspace(line.at[line.left - 1]))
		line.left--;
	skip_text(&line, BYTE_ORDER_MARK);
	skip_blanks(&line);
	if (!line.left)
		return PARSE_DONE;
	record->is_garbled = (skip_text(&line, DATED_LINE) && !take_hex(&line, &record->time)) ||
			     !take_hex(&line, &start) || !take_hex(&line, &size) ||
			     memchr(line.at, '\0', line.left);
	if (!record->is_garbled && set_range(record, start, size)) {
		record->kind = JIT_LOAD;
		record->name = line;
	}
	return PARSE_DONE;
}

/* The writer runs on this machine, so its byte order is ours. */
enum jit_parse dump_parse_header(struct cursor *in, struct dump_header *header)
{
	struct cursor rest = *in;
	uint32_t magic = cursor_native_u32(&rest);

	cursor_take(&rest, 4); /* the version */
	header->size = cursor_native_u32(&rest);
	cursor_take(&rest, 8); /* the machine, and padding */
	header->pid = cursor_native_u32(&rest);
	cursor_take(&rest, 8); /* the time */
	header->counts_ticks = cursor_native_u64(&rest) & DUMP_COUNTS_TICKS;
	if (rest.overran)
		return PARSE_SHORT;
	if (magic != DUMP_MAGIC || header->size < DUMP_HEADER_SIZE || header->size > LARGEST_RECORD)
		return PARSE_BROKEN;
	if (header->size > in->left)
		return PARSE_SHORT;
	cursor_take(in, header->size);
	return PARSE_DONE;
}

/* How a load and a move both begin. The address that follows is the one that counts. */
static void take_origin(struct cursor *in, struct jit_record *record)
{
	record->pid = cursor_native_u32(in);
	cursor_take(in, 4 + 8); /* the thread, and `vma` */
}

static enum jit_record_kind parse_load(struct cursor in, struct jit_record *record)
{
	uint64_t start, size;
	const char *name;

	take_origin(&in, record);
	start = cursor_native_u64(&in);
	size = cursor_native_u64(&in);
	cursor_take(&in, 8); /* the index */
	name = cursor_c_string(&in);
	record->name = cursor_over(name, strlen(name));
	record->body = cursor_over(in.at, in.left < size ? 0 : size);
	return !in.overran && set_range(record, start, size) ? JIT_LOAD : JIT_OTHER;
}

static enum jit_record_kind parse_move(struct cursor in, struct jit_record *record)
{
	uint64_t start, size;

	take_origin(&in, record);
	record->moved_from = cursor_native_u64(&in);
	start = cursor_native_u64(&in);
	size = cursor_native_u64(&in);
	return !in.overran && set_range(record, start, size) ? JIT_MOVE : JIT_OTHER;
}

static enum jit_record_kind parse_lines(struct cursor in, struct jit_record *record)
{
	record->range.start = cursor_native_u64(&in);
	record->body = in;
	return in.overran ? JIT_OTHER : JIT_LINES;
}

enum jit_parse dump_parse(struct cursor *in, struct jit_record *record)
{
	struct cursor rest = *in, body;
	uint32_t type = cursor_native_u32(&rest), size = cursor_native_u32(&rest);

	*record = (struct jit_record){ .kind = JIT_OTHER, .time = cursor_native_u64(&rest) };
	if (rest.overran)
		return PARSE_SHORT;
	if (size < DUMP_PREFIX_SIZE || size > LARGEST_RECORD)
		return PARSE_BROKEN;
	body = cursor_take(&rest, size - DUMP_PREFIX_SIZE);
	if (rest.overran)
		return PARSE_SHORT;
	*in = rest;
	if (type == DUMP_LOAD)
		record->kind = parse_load(body, record);
	else if (type == DUMP_MOVE)
		record->kind = parse_move(body, record);
	else if (type == DUMP_DEBUG_INFO)
		record->kind = parse_lines(body, record);
	return PARSE_DONE;
}

static bool is_text(struct cursor bytes)
{
	while (bytes.left)
		if (iscntrl(cursor_u8(&bytes)))
			return false;
	return true;
}

/* node 20 writes, in place of a script's name, as many bytes from elsewhere in its memory. */
static const char *take_file(struct cursor *in, const char *script)
{
	struct cursor bytes;

	if (!script)
		return cursor_c_string(in);
	bytes = cursor_take(in, strlen(script));
	if (cursor_u8(in))
		cursor_spoil(in);
	return bytes.left && *bytes.at == '/' && is_text(bytes) && !in->overran ?
		       (const char *)bytes.at :
		       script;
}

static bool find_line(struct cursor lines, uint64_t address, const char *script,
		      struct jit_line *found)
{
	struct jit_line row = { .file = "" };

	*found = row;
	for (uint64_t count = cursor_native_u64(&lines); count; count--) {
		const char *file;

		row.address = cursor_native_u64(&lines);
		row.line = cursor_native_u32(&lines);
		cursor_take(&lines, 4); /* the discriminator */
		file = take_file(&lines, script);
		row.file = streq(file, SAME_FILE) ? row.file : file;
		if (lines.overran || !is_text(cursor_over(row.file, strlen(row.file))))
			return false;
		if (row.address <= address && row.address >= found->address)
			*found = row;
	}
	return lines.left <= MOST_PADDING && found->line && found->line <= INT32_MAX &&
	       *found->file;
}

bool dump_find_line(struct cursor lines, uint64_t address, const char *script,
		    struct jit_line *found)
{
	return (*script && find_line(lines, address, script, found)) ||
	       find_line(lines, address, NULL, found);
}

/* Takes ":123" off the end. */
static bool drop_number(struct cursor *text, uint32_t *number)
{
	size_t len = text->left;
	uint32_t scale = 1;

	for (*number = 0; len && isdigit(text->at[len - 1]) && scale < 1000000000; scale *= 10)
		*number += scale * (text->at[--len] - '0');
	if (scale == 1 || !len || text->at[len - 1] != ':')
		return false;
	text->left = len - 1;
	return true;
}

/* Both may hold spaces, as in "get size /my files/a.js". */
static const uint8_t *find_script(struct cursor text)
{
	return memmem(text.at, text.left, " /", 2)	       ?:
		       memmem(text.at, text.left, " file:", 6) ?:
								 memrchr(text.at, ' ', text.left);
}

/*
 * V8's marks are ~ for bytecode, ^ for Sparkplug, + for Maglev and * for Turbofan. The last two
 * have an o before them in code that is entered within a loop, and a ' after in code that is
 * specialized for one closure.
 */
static void skip_tier(struct cursor *name)
{
	if (skip_text(name, "+") || skip_text(name, "*") || skip_text(name, "o+") ||
	    skip_text(name, "o*"))
		skip_text(name, "'");
	else if (!skip_text(name, "~"))
		skip_text(name, "^");
}

/* V8 names WebAssembly as in "JS:fib-3-liftoff". */
static struct cursor drop_wasm_tier(const char *name)
{
	bool has_tier = starts_with(name, "JS:") &&
			(ends_with(name, "-liftoff") || ends_with(name, "-turbofan"));

	return cursor_over(name, strrchr(name, has_tier ? '-' : '\0') - name);
}

/* V8 writes "JS:*fib /src/a.js:3:13", with a mark for the tier that compiled it. */
struct jit_name jit_name_parse(const char *name)
{
	static const char *const tags[] = { "JS:", "LazyCompile:", "Function:", "Script:",
					    "Eval:" };
	struct cursor whole = cursor_over(name, strlen(name)), rest = whole;
	const uint8_t *space;
	uint32_t line, column;
	size_t tag = 0;

	while (tag < ARRAY_SIZE(tags) && !skip_text(&rest, tags[tag]))
		tag++;
	if (tag == ARRAY_SIZE(tags) || !drop_number(&rest, &column))
		return (struct jit_name){ .function = drop_wasm_tier(name),
					  .file = cursor_over("", 0) };
	/* Before node 20 there is no column. */
	if (!drop_number(&rest, &line))
		line = column;
	skip_tier(&rest);
	space = find_script(rest);
	if (!space)
		return (struct jit_name){ .function = whole, .file = cursor_over("", 0) };
	whole = cursor_take(&rest, space - rest.at);
	cursor_take(&rest, 1);
	return (struct jit_name){
		.function = whole, .file = rest, .line = line, .is_script = true
	};
}

/* Takes "[System.Runtime]". An array's brackets hold no letter. */
static bool skip_assembly(struct cursor *in)
{
	const uint8_t *end = in->left > 1 && *in->at == '[' && isalpha(in->at[1]) ?
				     memchr(in->at, ']', in->left) :
				     NULL;

	if (end)
		cursor_take(in, end + 1 - in->at);
	return end;
}

/* .NET writes "int32 [App] Work::Fib(class [System.Runtime]System.Action)[QuickJitted]". */
bool dotnet_name_put(struct buffer *out, const char *name)
{
	const char *method = strstr(name, "::"), *end = strrchr(name, ')'),
		   *start = strstr(name, "] ");
	struct cursor in;
	uint8_t last = '(';

	/* A return type may end in a bracket too. */
	for (const char *next; start && (next = strstr(start + 1, "] ")) && next < method;)
		start = next;
	if (!start || !method || !end || start > method || method > end ||
	    !memmem(name, start - name, " [", 2) ||
	    (end[1] && (end[1] != '[' || !ends_with(end, "]"))))
		return false;
	for (in = cursor_over(start + 2, end - start - 1); in.left;) {
		if (strchr("(,<", last) &&
		    (skip_text(&in, "class ") || skip_text(&in, "valuetype "))) {
			skip_assembly(&in);
			continue;
		}
		last = cursor_u8(&in);
		buffer_bytes(out, &last, 1);
	}
	return true;
}
