/* The keys of a system file: one table serves reading, --set and printing. */
#ifndef UB_SIMMODEL_SYSTEM_KEYS_H
#define UB_SIMMODEL_SYSTEM_KEYS_H

#include <stddef.h>

#include "simmodel/band.h"
#include "simmodel/system.h"

enum { UB_SYSTEM_SCHEMA = 1, UB_MAX_KEYS = 36 };

typedef enum {
    UB_ASSUMED,
    UB_PUBLISHED,
    UB_FITTED,
    UB_MEASURED,
    UB_MODELLED,
    UB_BASIS_COUNT
} ub_basis;
extern const char *const ub_basis_names[UB_BASIS_COUNT];

typedef struct {
    ub_basis basis;
    char source[UB_TEXT_BYTES];
} ub_provenance;

/* A system together with what its file says about each value. Origins are in the order of
 * ub_system_keys and ub_tier_keys. */
typedef struct {
    ub_system system;
    char description[UB_TEXT_BYTES];
    ub_provenance origins[UB_MAX_KEYS];
    ub_provenance tier_origins[UB_MAX_TIERS][UB_MAX_KEYS];
    ub_comparisons compared; /* by its calibration */
} ub_system_file;

typedef enum {
    UB_KEY_TEXT,
    UB_KEY_WORD, /* text that can be part of a --set key and of a SimGrid id */
    UB_KEY_FLAG,
    UB_KEY_REAL,
    UB_KEY_WHOLE,
    UB_KEY_POWER_OF_TWO,
    UB_KEY_LIMIT /* whole, or "unlimited" */
} ub_key_kind;

typedef struct {
    const char *name;
    ub_key_kind kind;
    size_t offset;        /* in the table's record */
    double least, most;   /* of a number, or of a text's length in bytes */
    const char *fallback; /* NULL if a file must have the key */
} ub_key;

/* A NULL name ends each table. */
extern const ub_key ub_system_keys[];      /* the record is a ub_system_file */
extern const ub_key ub_tier_keys[];        /* the record is a ub_tier */
extern const ub_key ub_calibration_keys[]; /* the record is a ub_calibration */

/* Only numbers have a basis and a source. */
static inline bool ub_key_is_number(const ub_key *key)
{
    return key->kind >= UB_KEY_REAL;
}

/* NULL if the table has no such key. */
const ub_key *ub_key_find(const ub_key *keys, const char *name);

/* Stores the value that `text` spells. Bad input says what the key takes. */
bool ub_key_assign(const ub_key *key, void *record, const char *text, ub_error *error);

/* Spells the value so that ub_key_assign reads it back exactly. */
void ub_key_spell(const ub_key *key, const void *record, char text[UB_TEXT_BYTES]);
void ub_spell_real(double value, char text[UB_TEXT_BYTES]);

/* A list of names for an error message. Starts zeroed. */
typedef struct {
    char text[768];
} ub_name_list;
void ub_name_list_add(ub_name_list *list, const char *name);
ub_name_list ub_key_names(const ub_key *keys);

#endif
