#include "recorder/runtimes/jvm/methods.h"

#include <xxhash.h>

/* Methods are also freed, uncounted, some time after their class was redefined. */
#define TRUST_NS NS_PER_SECOND
#define WORD sizeof(uint64_t)
#define HAS_LINES 1 /* among a ConstMethod's flags */
#define LARGEST_LINES (256 * KIB)
#define LONG_LINE_ENTRY 0xff

/* The addresses of those that name a method. A class need not tell its file. */
struct method_symbols {
	uint64_t holder, name, signature, file;
};

/* A method that is being read. What its name comes from gathers in the buffer. */
struct method_reader {
	const struct jvm *vm;
	struct jvm_pages *pages;
	struct jvm_method *method;
	struct buffer *bytes;
	bool has_failed;
};

static bool start_reading(struct jvm_methods *methods, struct jvm_method *method,
			  struct method_reader *reader)
{
	if (!methods->pages && !(methods->pages = calloc(1, sizeof(*methods->pages))))
		return false;
	if (methods->pages_since != methods->unloading->read_at)
		memset(methods->pages->numbers, 0, sizeof(methods->pages->numbers));
	methods->pages_since = methods->unloading->read_at;
	methods->bytes.len = 0;
	*reader = (struct method_reader){ .vm = methods->vm,
					  .pages = methods->pages,
					  .method = method,
					  .bytes = &methods->bytes };
	return true;
}

static void finish_reading(struct jvm_methods *methods, struct jvm_method *method)
{
	if (methods->pages->has_news)
		methods->pages_seen = unloading_sighting(methods->unloading);
	methods->pages->has_news = false;
	method->last = methods->pages_seen;
	method->outlived = methods->unloading->before;
}

static bool read_memory(struct method_reader *reader, uint64_t address, void *to, size_t size)
{
	reader->has_failed =
		reader->has_failed || !jvm_read_kept(reader->vm, reader->pages, address, to, size);
	return !reader->has_failed;
}

static uint64_t read_integer(struct method_reader *reader, uint64_t address, size_t size)
{
	uint64_t bytes;
	struct cursor in = cursor_over(&bytes, size);

	return read_memory(reader, address, &bytes, size) ? cursor_little_endian(&in, size) : 0;
}

static uint64_t read_member(struct method_reader *reader, uint64_t object, enum jvm_field field)
{
	return read_integer(reader, object + jvm_at(reader->vm, field),
			    reader->vm->members[field].width);
}

/* Adds to what the name comes from. The range is in the buffer. */
static struct range keep_bytes(struct method_reader *reader, uint64_t address, size_t size)
{
	struct jvm_method *method = reader->method;
	uint8_t *room = size ? buffer_room(reader->bytes, size) : NULL;

	if (!room || method->read_count == METHOD_READS ||
	    !read_memory(reader, address, room, size)) {
		reader->has_failed = true;
		return (struct range){};
	}
	method->reads[method->read_count++] = range_of(address, size);
	reader->bytes->len += size;
	return range_of(reader->bytes->len - size, size);
}

static struct cursor bytes_of(const struct method_reader *reader, struct range range)
{
	return cursor_slice(cursor_over(reader->bytes->at, reader->bytes->len), range.start,
			    range.end);
}

static uint64_t keep_integer(struct method_reader *reader, uint64_t address, size_t size)
{
	struct cursor in = bytes_of(reader, keep_bytes(reader, address, size));

	return cursor_little_endian(&in, size);
}

static uint64_t keep_member(struct method_reader *reader, uint64_t object, enum jvm_field field)
{
	return keep_integer(reader, object + jvm_at(reader->vm, field),
			    reader->vm->members[field].width);
}

static struct range keep_symbol(struct method_reader *reader, uint64_t symbol)
{
	return keep_bytes(reader, symbol + jvm_at(reader->vm, SYMBOL_BODY),
			  (uint16_t)read_member(reader, symbol, SYMBOL_LENGTH));
}

/* Java's UTF-8 has two surrogates, of three bytes each, where the usual one has four bytes. */
static void put_text(struct buffer *out, struct cursor text, char slash)
{
	while (text.left) {
		const uint8_t *at = text.at;

		if (text.left >= 6 && at[0] == 0xed && at[1] >> 4 == 0xa && at[3] == 0xed) {
			unsigned plane = (at[1] & 15) + 1;

			buffer_printf(out, "%c%c%c%c", 0xf0 | plane >> 2,
				      0x80 | (plane & 3) << 4 | (at[2] >> 2 & 15),
				      0x80 | (at[2] & 3) << 4 | (at[4] & 15), at[5]);
			cursor_take(&text, 6);
		} else {
			char letter = (char)(*at == '/' ? slash : *at < ' ' ? '?' : *at);

			buffer_bytes(out, &letter, 1);
			cursor_take(&text, 1);
		}
	}
}

static void put_string(struct buffer *out, const char *text)
{
	buffer_bytes(out, text, strlen(text));
}

/* A lambda's class ends in its address, which differs from run to run. */
static struct cursor without_address(struct cursor name)
{
	const uint8_t *end = name.left ? memmem(name.at, name.left, "+0x", 3) : NULL;

	return end ? cursor_over(name.at, end - name.at) : name;
}

static bool put_type(struct buffer *out, struct cursor *signature)
{
	static const char letters[] = "BCDFIJSVZ";
	static const char *const primitives[] = { "byte", "char",  "double", "float",  "int",
						  "long", "short", "void",   "boolean" };
	size_t dimensions = 0;
	const uint8_t *end;
	uint8_t letter;

	while ((letter = cursor_u8(signature)) == '[')
		dimensions++;
	if (letter == 'L' && (end = memchr(signature->at, ';', signature->left))) {
		put_text(out, cursor_take(signature, end - signature->at), '.');
		cursor_u8(signature);
	} else if (letter && strchr(letters, letter)) {
		put_string(out, primitives[strchr(letters, letter) - letters]);
	} else {
		return false;
	}
	while (dimensions--)
		put_string(out, "[]");
	return true;
}

bool jvm_method_spell(struct buffer *out, struct cursor holder, struct cursor name,
		      struct cursor signature)
{
	const uint8_t *end = signature.left ? memrchr(signature.at, ')', signature.left) : NULL;
	struct cursor arguments;

	if (!end || cursor_u8(&signature) != '(')
		return false;
	arguments = cursor_take(&signature, end - signature.at);
	cursor_u8(&signature);
	if (!put_type(out, &signature))
		return false;
	put_string(out, " ");
	put_text(out, without_address(holder), '.');
	put_string(out, ".");
	put_text(out, name, '/');
	put_string(out, "(");
	while (arguments.left) {
		if (!put_type(out, &arguments))
			return false;
		put_string(out, arguments.left ? ", " : "");
	}
	buffer_bytes(out, ")", 2);
	return !out->failed;
}

/* As it lies below the root of the sources: in the folder of its package. */
static const char *source_path(struct jvm_methods *methods, struct cursor holder,
			       struct cursor file)
{
	const uint8_t *slash = memrchr(holder.at, '/', holder.left);
	struct buffer *text = &methods->text;

	if (!file.left)
		return "";
	text->len = 0;
	put_text(text, cursor_take(&holder, slash ? slash + 1 - holder.at : 0), '/');
	put_text(text, file, '/');
	return text->failed ? NULL : pool_text(methods->strings, (char *)text->at, text->len);
}

static uint64_t slot_of(const struct jvm *vm, uint64_t pool, uint64_t index)
{
	return pool + jvm_at(vm, SIZE_OF_POOL) + index * WORD;
}

static bool keep_names(struct jvm_methods *methods, struct method_reader *reader,
		       struct method_symbols symbols)
{
	struct range holder = keep_symbol(reader, symbols.holder);
	struct range name = keep_symbol(reader, symbols.name);
	struct range signature = keep_symbol(reader, symbols.signature);
	struct range file = symbols.file ? keep_symbol(reader, symbols.file) : (struct range){};
	struct jvm_method *method = reader->method;

	methods->text.len = 0;
	if (reader->has_failed ||
	    !jvm_method_spell(&methods->text, bytes_of(reader, holder), bytes_of(reader, name),
			      bytes_of(reader, signature)))
		return false;
	method->place.function = pool_string(methods->strings, (char *)methods->text.at);
	method->place.file = source_path(methods, bytes_of(reader, holder), bytes_of(reader, file));
	method->hash = XXH3_64bits(reader->bytes->at, reader->bytes->len);
	return method->place.function && method->place.file;
}

static struct method_symbols find_symbols(struct method_reader *reader, uint64_t constant)
{
	const struct jvm *vm = reader->vm;
	uint64_t pool = keep_member(reader, constant, CONST_POOL), class, file;
	uint64_t name = slot_of(vm, pool, keep_member(reader, constant, CONST_NAME));
	uint64_t signature = slot_of(vm, pool, keep_member(reader, constant, CONST_SIGNATURE));
	struct method_symbols symbols;

	class = keep_member(reader, pool, POOL_CLASS);
	file = jvm_has(vm, POOL_SOURCE) ? read_member(reader, pool, POOL_SOURCE) :
					  read_member(reader, class, CLASS_SOURCE);
	/* A method that the machine has made up has a small pool of its own, which lacks that. */
	if (file >= read_member(reader, pool, POOL_LENGTH))
		file = 0;
	symbols.name = keep_integer(reader, name, WORD);
	symbols.signature = keep_integer(reader, signature, WORD);
	symbols.holder = keep_member(reader, class, CLASS_NAME);
	symbols.file = file ? read_integer(reader, slot_of(vm, pool, file), WORD) : 0;
	return symbols;
}

/* The bytecodes follow a ConstMethod, and the lines follow those. */
static void read_code(struct jvm_methods *methods, struct method_reader *reader, uint64_t constant)
{
	uint64_t end = constant + read_member(reader, constant, CONST_SIZE) * WORD, size;
	struct jvm_method *method = reader->method;
	void *lines;

	method->bytecodes = range_of(constant + jvm_at(reader->vm, SIZE_OF_CONST),
				     read_member(reader, constant, CONST_CODE_SIZE));
	size = end - method->bytecodes.end;
	if (size && size <= LARGEST_LINES &&
	    read_member(reader, constant, CONST_FLAGS) & HAS_LINES &&
	    (lines = arena_alloc(&methods->arena, size)) &&
	    read_memory(reader, method->bytecodes.end, lines, size))
		method->lines = cursor_over(lines, size);
}

static struct jvm_method *read_method(struct jvm_methods *methods, uint64_t address,
				      bool is_successor)
{
	struct jvm_method method = { .place = PLACE_UNKNOWN, .is_successor = is_successor }, *kept;
	struct method_reader reader;
	uint64_t constant;

	if (!start_reading(methods, &method, &reader))
		return NULL;
	constant = keep_member(&reader, address, METHOD_CONST);
	if (!keep_names(methods, &reader, find_symbols(&reader, constant)))
		return NULL;
	read_code(methods, &reader, constant);
	finish_reading(methods, &method);
	method.first = method.last;
	method.serial = ++methods->count;
	kept = arena_copy(&methods->arena, &method, sizeof(method));
	return kept && map_put_pointer(&methods->by_address, address, 0, kept) ? kept : NULL;
}

static bool is_unchanged(struct jvm_methods *methods, struct jvm_method *method, uint64_t time)
{
	struct jvm_method again = {};
	struct method_reader reader;

	if (!start_reading(methods, &again, &reader))
		return false;
	for (const struct range *at = method->reads; at < method->reads + method->read_count; at++)
		keep_bytes(&reader, at->start, at->end - at->start);
	if (!again.read_count)
		return !method->is_successor && time < method->last.time + JVM_AFTERLIFE_NS;
	if (reader.has_failed || XXH3_64bits(reader.bytes->at, reader.bytes->len) != method->hash)
		return false;
	finish_reading(methods, method);
	return true;
}

static const struct jvm_method *look_up(struct jvm_methods *methods, uint64_t address,
					uint64_t time)
{
	struct jvm_method *method = map_get_pointer(&methods->by_address, address, 0);

	if (method && method->outlived == methods->unloading->after &&
	    time < method->last.time + TRUST_NS)
		return method;
	return method && is_unchanged(methods, method, time) ?
		       method :
		       read_method(methods, address, method);
}

const struct jvm_method *jvm_methods_find(struct jvm_methods *methods, uint64_t address,
					  uint64_t time)
{
	const struct jvm_method *method = look_up(methods, address, time);

	/* Where classes come and go, one of the same name may be back after another was there. */
	if (method && method->is_successor)
		return method->last.unloaded == methods->unloading->before ? method : NULL;
	return method && unloading_spares(methods->unloading, method->first, time) ? method : NULL;
}

void jvm_methods_clear(struct jvm_methods *methods)
{
	map_free(&methods->by_address);
	arena_free(&methods->arena);
	buffer_free(&methods->bytes);
	buffer_free(&methods->text);
	free(methods->pages);
	methods->pages = NULL;
	methods->count = 0;
}

static uint32_t take_signed(const struct jvm *vm, struct cursor *in)
{
	uint32_t number = jvm_take_number(vm, in);

	return number >> 1 ^ -(number & 1);
}

/* Each entry is the step from the last in index and line. They need not be in order. */
struct place jvm_method_place(const struct jvm *vm, const struct jvm_method *method, int64_t index)
{
	struct place place = method->place;
	struct cursor in = method->lines;
	uint32_t at = 0, line = 0, best = 0;

	for (uint8_t entry; (entry = cursor_u8(&in));) {
		at += entry == LONG_LINE_ENTRY ? take_signed(vm, &in) : (uint32_t)entry >> 3;
		line += entry == LONG_LINE_ENTRY ? take_signed(vm, &in) : (uint32_t)entry & 7;
		if (at <= MAX(index, 0) && at >= best) {
			best = at;
			place.line = line;
		}
	}
	return place;
}
