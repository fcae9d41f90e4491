/* JSON and HTML are UTF-8, and a file's name need not be. */
#ifndef UB_REPORT_UTF8_H
#define UB_REPORT_UTF8_H

/* The bytes of the character that starts `text`, or 0 if they are no valid UTF-8. */
static inline int ub_utf8_length(const char *text)
{
    const unsigned char *bytes = (const unsigned char *)text;
    if (bytes[0] < 0x80)
        return 1;
    if (bytes[0] < 0xc2 || bytes[0] > 0xf4)
        return 0;
    int length = bytes[0] < 0xe0 ? 2 : bytes[0] < 0xf0 ? 3 : 4;
    /* These four would otherwise allow overlong forms, surrogates, or more than U+10FFFF. */
    int least = bytes[0] == 0xe0 ? 0xa0 : bytes[0] == 0xf0 ? 0x90 : 0x80;
    int most = bytes[0] == 0xed ? 0x9f : bytes[0] == 0xf4 ? 0x8f : 0xbf;
    for (int i = 1; i < length; i++, least = 0x80, most = 0xbf)
        if (bytes[i] < least || bytes[i] > most)
            return 0;
    return length;
}

#endif
