// Stands in for Level Zero's loader. Every build fails, with a log that tells what was asked.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    int stype;
    const void *next;
    int format;
    size_t size;
    const uint8_t *module;
    const char *flags;
    const void *constants;
} ModuleDescription;

int logs;

int zeModuleCreate(void *context, void *device, const ModuleDescription *wanted, void **module, char **log) {
    snprintf(*log = malloc(99), 99, "device %zu: %zu bytes with '%s'\n", (size_t)device, wanted->size, wanted->flags);
    logs++;
    return 0x70000004;
}

int zeModuleBuildLogGetString(char *log, size_t *size, char *text) {
    if (text) memcpy(text, log, *size);
    else *size = strlen(log) + 1;
    return 0;
}

int zeModuleBuildLogDestroy(char *log) {
    free(log);
    logs--;
    return 0;
}
