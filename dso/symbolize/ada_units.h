/*
 * Which of a binary's functions are Ada's. GNAT spells Shop.Total as shop__total, which is also a C
 * name. So a name counts only if the binary shows that `shop` is a unit of Ada.
 */
#pragma once

#include "base/map.h"
#include "dso/elf/symtab.h"

/* The map is a set of hashes. False when out of memory. */
bool ada_units_add(struct map *units, const struct symtab *table);
bool ada_units_have(const struct map *units, const char *linker_name);
