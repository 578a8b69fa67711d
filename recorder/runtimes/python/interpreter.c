#include "recorder/runtimes/python/interpreter.h"

#include "agent/python/walk.h"
#include "dso/elf/symtab.h"
#include "recorder/process/mapped_file.h"

/* No build of CPython is smaller. */
#define LEAST_SIZE MIB
/* Unlike PYTHON_SYMBOL, every version has it, so that an old one can be told of. */
#define OLDEST_SYMBOL "PyEval_EvalFrameEx"

struct file_symbols {
	struct symbol_finder finder;
	struct symtab table;
};

struct file_memory {
	struct memory_reader reader;
	const struct mapped_elf *found;
};

static GElf_Sym look_up(const struct symtab *table, const char *name)
{
	/* Most large files can be passed over without reading their symbols. */
	if (table->strings.left &&
	    memmem(table->strings.at, table->strings.left, name, strlen(name) + 1))
		symtab_each (symbol, table)
			if (streq(symbol.name, name))
				return symbol.entry;
	return (GElf_Sym){};
}

static uint64_t find_symbol(struct symbol_finder *finder, const char *name)
{
	return look_up(&((struct file_symbols *)finder)->table, name).st_value;
}

static bool read_constant(struct memory_reader *reader, uint64_t address, void *to, size_t size)
{
	const struct mapped_elf *found = ((struct file_memory *)reader)->found;
	struct range offsets = elf_offsets_at(&found->elf, address);

	return offsets.end - offsets.start >= size &&
	       read_at(found->file.fd, to, size, offsets.start);
}

static bool has_python_name(const struct object *object)
{
	const char *name = path_base(object->record.path);

	return starts_with(name, "python") || starts_with(name, "libpython");
}

static bool examine(struct interpreter *interpreter, const struct mapped_elf *found)
{
	const struct elf_file *elf = &found->elf;
	struct file_symbols symbols = { .finder.find = find_symbol, .table = symtab_dynamic(elf) };
	struct file_memory memory = { .reader.read = read_constant, .found = found };
	GElf_Sym loop;

	if (!find_symbol(&symbols.finder, OLDEST_SYMBOL)) {
		/* The full table of a large program takes long to read, so there must be a hint. */
		if (!has_python_name(interpreter->object) &&
		    !elf_file_section(elf, ".PyRuntime", NULL))
			return false;
		symbols.table = symtab_static(elf);
		if (!find_symbol(&symbols.finder, PYTHON_SYMBOL))
			return elf_file_section(elf, ".PyRuntime", NULL);
	}
	interpreter->version = python_version(&symbols.finder, &memory.reader);
	interpreter->is_narrow = elf_word_size(elf) != 8;
	interpreter->is_known = !interpreter->is_narrow &&
				python_version_is_known(interpreter->version) &&
				find_symbol(&symbols.finder, PYTHON_SYMBOL);
	loop = look_up(&symbols.table, "_PyEval_EvalFrameDefault");
	if (loads_offset(elf->loads, loop.st_value, &interpreter->loop.start))
		interpreter->loop.end = interpreter->loop.start + loop.st_size;
	return true;
}

bool interpreter_recognize(struct interpreter *interpreter, struct object *object)
{
	AUTO(mapped_elf_close) struct mapped_elf found = MAPPED_ELF_INIT;

	*interpreter = (struct interpreter){ .object = object };
	/* A file that an upgrade has removed cannot be read, but the program's memory can. */
	if (object->record.flags & OBJECT_UNPROVEN) {
		interpreter->is_known = has_python_name(object);
		return interpreter->is_known;
	}
	return object->record.identity.size >= LEAST_SIZE && object->file.fd >= 0 &&
	       mapped_elf_open(&found, parked_open(object->file.fd)) && found.elf.elf &&
	       examine(interpreter, &found);
}

void interpreter_free(struct interpreter *interpreter)
{
	map_free(&interpreter->loop_callers);
	map_free(&interpreter->idle_sites);
}
