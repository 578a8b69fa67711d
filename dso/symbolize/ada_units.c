#include "dso/symbolize/ada_units.h"

#include <xxhash.h>

#include "base/io.h"

#define RUNTIME_PREFIX "__gnat_"
/* Of a subprogram that is a unit by itself, as the main one is. */
#define SUBPROGRAM_PREFIX "_ada_"
/* Of the two-byte variable that counts a unit's elaborations. */
#define COUNTER_SUFFIX "_E"

static size_t root_length(const char *name, size_t len)
{
	const char *end = memmem(name, len, "__", 2);

	return end ? (size_t)(end - name) : len;
}

/* The outermost unit that a symbol bears witness to, or an empty one. */
static struct cursor unit_of(const struct elf_symbol *symbol)
{
	const char *name = symbol->name;
	unsigned type = GELF_ST_TYPE(symbol->entry.st_info);

	if (type == STT_FILE && (ends_with(name, ".adb") || ends_with(name, ".ads")))
		return cursor_over(path_base(name), strcspn(path_base(name), "-."));
	if (type == STT_OBJECT && symbol->entry.st_size == 2 && ends_with(name, COUNTER_SUFFIX))
		return cursor_over(name, root_length(name, strlen(name) - strlen(COUNTER_SUFFIX)));
	if (type != STT_FUNC || !starts_with(name, SUBPROGRAM_PREFIX))
		return (struct cursor){};
	name += strlen(SUBPROGRAM_PREFIX);
	return cursor_over(name, root_length(name, strlen(name)));
}

bool ada_units_add(struct map *units, const struct symtab *table)
{
	if (!table->strings.left ||
	    !memmem(table->strings.at, table->strings.left, RUNTIME_PREFIX, strlen(RUNTIME_PREFIX)))
		return true;
	symtab_each (symbol, table) {
		struct cursor unit = unit_of(&symbol);

		if (unit.left && !map_put(units, XXH3_64bits(unit.at, unit.left), 0, 1))
			return false;
	}
	return true;
}

bool ada_units_have(const struct map *units, const char *linker_name)
{
	bool is_unit = starts_with(linker_name, SUBPROGRAM_PREFIX);
	const char *name = linker_name + (is_unit ? strlen(SUBPROGRAM_PREFIX) : 0);
	size_t len = units->len ? root_length(name, strcspn(name, ".")) : 0;

	return len && (is_unit || name[len] == '_') && map_get(units, XXH3_64bits(name, len), 0);
}
