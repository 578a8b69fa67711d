/* Tells the version and the layout of an interpreter, and holds them against its own types. */
#include "agent/python/walk.h"

#define OLDEST 9
#define FIRST_SELF_DESCRIBING 13
#define NEWEST 15
#define FINAL_RELEASE 0xf0
#define RELEASE(minor) (3 << 24 | (minor) << 16 | FINAL_RELEASE)

#define GIL_SIZE (32 + 2 * (sizeof(pthread_cond_t) + sizeof(pthread_mutex_t)))

static const struct python_layout fixed_layouts[] = {
	{
		.minor = 9,
		.object_type = 8,
		.runtime = { .interpreters = 32, .gil = 352 },
		.interpreter = { .threads = 8 },
		.thread = { .size = 184,
			    .next = 8,
			    .interpreter = 16,
			    .pthread = 176,
			    .frame = 24 },
		.frame = { .size = 112,
			   .previous = 24,
			   .code = 32,
			   .instruction = 104,
			   .generator = 96,
			   .top = 72 },
		.code = { .size = 176, .file = 104, .name = 112, .lines = 120, .first_line = 40 },
		.text = { .state = 32, .ascii = 48, .compact = 72, .kind_shift = 2 },
		.gil_size = GIL_SIZE,
	},
	{
		.minor = 10,
		.object_type = 8,
		.runtime = { .interpreters = 32, .gil = 352 },
		.interpreter = { .threads = 8 },
		.thread = { .size = 184,
			    .next = 8,
			    .interpreter = 16,
			    .pthread = 176,
			    .frame = 24 },
		.frame = { .size = 104,
			   .previous = 24,
			   .code = 32,
			   .instruction = 96,
			   .generator = 88,
			   .top = 80 },
		.code = { .size = 176, .file = 104, .name = 112, .lines = 120, .first_line = 40 },
		.text = { .state = 32, .ascii = 48, .compact = 72, .kind_shift = 2 },
		.gil_size = GIL_SIZE,
	},
	{
		.minor = 11,
		.object_type = 8,
		.runtime = { .interpreters = 40, .gil = 360 },
		.interpreter = { .threads = 16 },
		.thread = { .size = 320,
			    .next = 8,
			    .interpreter = 16,
			    .pthread = 152,
			    .tid = 160,
			    .frame = 56,
			    .chunk = 296 },
		.cframe = { .frame = 8, .previous = 16 },
		.frame = { .size = 72,
			   .previous = 48,
			   .code = 32,
			   .instruction = 56,
			   .owner = 69,
			   .is_entry = 68 },
		.code = { .size = 184,
			  .file = 112,
			  .name = 128,
			  .lines = 136,
			  .first_line = 72,
			  .bytecode = 184 },
		.text = { .state = 32, .ascii = 48, .compact = 72, .kind_shift = 2 },
		.gil_size = GIL_SIZE,
	},
	{
		.minor = 12,
		.object_type = 8,
		.runtime = { .interpreters = 40 },
		.interpreter = { .threads = 72, .gil = 384 },
		.thread = { .size = 256,
			    .next = 8,
			    .interpreter = 16,
			    .pthread = 136,
			    .tid = 144,
			    .frame = 56,
			    .chunk = 232 },
		.cframe = { .previous = 8 },
		.frame = { .size = 72, .previous = 8, .instruction = 56, .owner = 70 },
		.code = { .size = 192,
			  .file = 112,
			  .name = 128,
			  .lines = 136,
			  .first_line = 68,
			  .bytecode = 192 },
		.text = { .state = 32, .ascii = 40, .compact = 56, .kind_shift = 2 },
		.gil_size = GIL_SIZE,
	},
};

const struct python_layout *python_fixed_layout(unsigned minor)
{
	return &fixed_layouts[minor - OLDEST];
}

/* _Py_DebugOffsets, at the start of _PyRuntime, is an array of words. These three open it. */
enum {
	WORD_COOKIE,
	WORD_VERSION,
	WORD_FREE_THREADED
};

/* Which of its words holds a field of ours in 3.13, 3.14 and 3.15; 0 if none does. */
static const struct {
	uint8_t field, words[NEWEST - FIRST_SELF_DESCRIBING + 1];
} described[] = {
#define FIELD(name, ...)                                                                           \
	{                                                                                          \
		.field = offsetof(struct python_layout, name), .words = { __VA_ARGS__ }            \
	}
	FIELD(runtime.interpreters, 5, 5, 5), FIELD(interpreter.next, 8, 8, 8),
	FIELD(interpreter.threads, 9, 9, 9),  FIELD(interpreter.gil, 14, 15, 15),
	FIELD(thread.next, 21, 24, 24),	      FIELD(thread.interpreter, 22, 25, 25),
	FIELD(thread.frame, 23, 26, 26),      FIELD(thread.pthread, 24, 27, 30),
	FIELD(thread.tid, 25, 28, 31),	      FIELD(thread.chunk, 26, 29, 32),
	FIELD(frame.size, 32, 35, 43),	      FIELD(frame.previous, 29, 32, 40),
	FIELD(frame.code, 30, 33, 41),	      FIELD(frame.instruction, 31, 34, 42),
	FIELD(frame.owner, 33, 36, 44),	      FIELD(frame.bytecode_index, 0, 38, 46),
	FIELD(code.file, 35, 40, 48),	      FIELD(code.name, 37, 42, 50),
	FIELD(code.lines, 38, 43, 51),	      FIELD(code.first_line, 39, 44, 52),
	FIELD(code.bytecode, 43, 48, 56),     FIELD(code.bytecodes, 0, 49, 57),
	FIELD(text.state, 68, 78, 90),	      FIELD(text.ascii, 70, 80, 92),
#undef FIELD
};

static bool read_word(struct memory_reader *memory, uint64_t address, uint64_t *word)
{
	return memory->read(memory, address, word, sizeof(*word));
}

uint32_t python_version(struct symbol_finder *symbols, struct memory_reader *memory)
{
	uint64_t address = symbols->find(symbols, "Py_Version");
	uint32_t version;

	if (address)
		return memory->read(memory, address, &version, sizeof(version)) ? version : 0;
	/* This came with 3.11, in a build that has lost Py_Version. */
	if (symbols->find(symbols, "PyFrame_GetLasti"))
		return 0;
	if (symbols->find(symbols, "PyIter_Send"))
		return RELEASE(10);
	return symbols->find(symbols, "PyCMethod_New") ? RELEASE(9) : 0;
}

/* Layouts are frozen with the first release candidate. */
bool python_version_is_known(uint32_t version)
{
	return version >> 24 == 3 && PYTHON_MINOR(version) >= OLDEST &&
	       PYTHON_MINOR(version) <= NEWEST && (version & 0xf0) >= 0xc0;
}

static bool fits(size_t size, size_t last_word)
{
	return size <= PYTHON_LARGEST_READ && last_word + sizeof(uint64_t) <= size;
}

static bool read_layout(struct python *python, struct memory_reader *memory)
{
	struct python_layout *to = &python->layout;
	unsigned minor = PYTHON_MINOR(python->version);
	uint64_t head[WORD_FREE_THREADED + 1];
	bool is_free_threaded;

	if (!memory->read(memory, python->runtime, head, sizeof(head)) ||
	    memcmp(&head[WORD_COOKIE], "xdebugpy", 8) != 0 || head[WORD_VERSION] != python->version)
		return false;
	is_free_threaded = head[WORD_FREE_THREADED];
	*to = (struct python_layout){ .minor = minor,
				      .object_type = is_free_threaded ? 24 : 8,
				      .text.kind_shift = is_free_threaded && minor >= 14 ? 8 : 2,
				      .gil_size = GIL_SIZE + (is_free_threaded ? 8 : 0) };
	for (size_t i = 0; i < ARRAY_SIZE(described); i++) {
		uint64_t index = described[i].words[minor - FIRST_SELF_DESCRIBING], word = 0;

		if ((index && !read_word(memory, python->runtime + 8 * index, &word)) ||
		    word > INT16_MAX)
			return false;
		*(uint16_t *)((char *)to + described[i].field) = word;
	}
	to->thread.size = to->thread.chunk + 24;
	to->code.size = to->code.bytecode;
	to->text.compact = to->text.ascii + 16;
	return fits(to->thread.size,
		    MAX(MAX(to->thread.next, to->thread.interpreter),
			MAX(to->thread.frame, MAX(to->thread.pthread, to->thread.tid)))) &&
	       fits(to->frame.size,
		    MAX(to->frame.previous, MAX(to->frame.code, to->frame.instruction))) &&
	       to->frame.owner < to->frame.size && to->frame.bytecode_index + 4 <= to->frame.size &&
	       fits(to->code.size,
		    MAX(MAX(to->code.file, to->code.name),
			MAX(to->code.lines, MAX(to->code.first_line, to->code.bytecodes)))) &&
	       fits(to->text.ascii, to->text.state) && to->text.state == to->object_type + 24;
}

/* The pointer to the name, if the type has that name in that field, of that many bytes; or 0. */
static uint64_t name_of(struct memory_reader *memory, uint64_t field, size_t width,
			const char *name)
{
	uint64_t address = 0;
	char text[8];

	return memory->read(memory, field, &address, width) &&
			       memory->read(memory, address, text, strlen(name) + 1) &&
			       memcmp(text, name, strlen(name) + 1) == 0 ?
		       address :
		       0;
}

static bool check_type(const struct python *python, struct memory_reader *memory,
		       struct python_type *type, const char *name, uint64_t basic_size)
{
	uint64_t field = type->address + python->layout.object_type + 16, size;

	type->name = name_of(memory, field, 8, name);
	return type->name && read_word(memory, field + 8, &size) && size == basic_size;
}

static bool check_types(struct python *python, struct symbol_finder *symbols,
			struct memory_reader *memory)
{
	const struct python_layout *layout = &python->layout;
	struct python_type frame = { .address = symbols->find(symbols, "PyFrame_Type") };

	python->text_type.address = symbols->find(symbols, "PyUnicode_Type");
	python->bytes_type.address = symbols->find(symbols, "PyBytes_Type");
	return check_type(python, memory, &python->code_type, "code", layout->code.size) &&
	       check_type(python, memory, &python->text_type, "str", layout->text.compact + 8) &&
	       check_type(python, memory, &python->bytes_type, "bytes", layout->object_type + 25) &&
	       (layout->minor > 10 ||
		check_type(python, memory, &frame, "frame", layout->frame.instruction + 264));
}

enum python_identity python_identify(struct python *python, struct symbol_finder *symbols,
				     struct memory_reader *memory)
{
	uint64_t code = symbols->find(symbols, "PyCode_Type");

	*python = (struct python){ .runtime = symbols->find(symbols, PYTHON_SYMBOL),
				   .version = python_version(symbols, memory),
				   .code_type.address = code };
	if (!python->runtime || !code)
		return PYTHON_UNKNOWN;
	/* Until the loader has relocated it, a type has no name in any of the possible places. */
	if (!name_of(memory, code + 24, 8, "code") && !name_of(memory, code + 40, 8, "code"))
		return name_of(memory, code + 12, 4, "code") ? PYTHON_UNKNOWN : PYTHON_NOT_YET;
	if (!python_version_is_known(python->version))
		return PYTHON_UNKNOWN;
	if (PYTHON_MINOR(python->version) < FIRST_SELF_DESCRIBING)
		python->layout = *python_fixed_layout(PYTHON_MINOR(python->version));
	else if (!read_layout(python, memory))
		return PYTHON_UNKNOWN;
	return check_types(python, symbols, memory) ? PYTHON_KNOWN : PYTHON_UNKNOWN;
}
