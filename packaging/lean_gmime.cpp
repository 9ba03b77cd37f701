// Stands in for the libraries that GMime links for features that onebit never uses: GPGME, for
// signatures and encryption; GIO, for streams; and libidn2. Some of what those need in turn has no
// static archive.

#include <cstdlib>

#define ONEBIT_NEVER_CALLED(name) \
  void name() { std::abort(); }

extern "C" {

// GMime calls it as it starts, and ignores the result.
const char* gpgme_check_version_internal() { return nullptr; }

// When these fail, GMime leaves the domain of an address as the message spells it.
int idn2_to_ascii_8z() { return -1; }
int idn2_to_unicode_8z8z() { return -1; }
void idn2_free(void* text) { std::free(text); }

ONEBIT_NEVER_CALLED(gpgme_data_new_from_cbs)
ONEBIT_NEVER_CALLED(gpgme_data_release)
ONEBIT_NEVER_CALLED(gpgme_engine_check_version)
ONEBIT_NEVER_CALLED(gpgme_get_key)
ONEBIT_NEVER_CALLED(gpgme_get_keylist_mode)
ONEBIT_NEVER_CALLED(gpgme_get_protocol)
ONEBIT_NEVER_CALLED(gpgme_key_unref)
ONEBIT_NEVER_CALLED(gpgme_new)
ONEBIT_NEVER_CALLED(gpgme_op_decrypt)
ONEBIT_NEVER_CALLED(gpgme_op_decrypt_result)
ONEBIT_NEVER_CALLED(gpgme_op_decrypt_verify)
ONEBIT_NEVER_CALLED(gpgme_op_encrypt)
ONEBIT_NEVER_CALLED(gpgme_op_encrypt_sign)
ONEBIT_NEVER_CALLED(gpgme_op_export_ext)
ONEBIT_NEVER_CALLED(gpgme_op_import)
ONEBIT_NEVER_CALLED(gpgme_op_import_result)
ONEBIT_NEVER_CALLED(gpgme_op_keylist_end)
ONEBIT_NEVER_CALLED(gpgme_op_keylist_next)
ONEBIT_NEVER_CALLED(gpgme_op_keylist_start)
ONEBIT_NEVER_CALLED(gpgme_op_sign)
ONEBIT_NEVER_CALLED(gpgme_op_sign_result)
ONEBIT_NEVER_CALLED(gpgme_op_verify)
ONEBIT_NEVER_CALLED(gpgme_op_verify_result)
ONEBIT_NEVER_CALLED(gpgme_release)
ONEBIT_NEVER_CALLED(gpgme_set_armor)
ONEBIT_NEVER_CALLED(gpgme_set_ctx_flag)
ONEBIT_NEVER_CALLED(gpgme_set_keylist_mode)
ONEBIT_NEVER_CALLED(gpgme_set_offline)
ONEBIT_NEVER_CALLED(gpgme_set_passphrase_cb)
ONEBIT_NEVER_CALLED(gpgme_set_protocol)
ONEBIT_NEVER_CALLED(gpgme_set_textmode)
ONEBIT_NEVER_CALLED(gpgme_signers_add)
ONEBIT_NEVER_CALLED(gpgme_signers_clear)
ONEBIT_NEVER_CALLED(gpgme_strerror)
ONEBIT_NEVER_CALLED(g_file_append_to)
ONEBIT_NEVER_CALLED(g_file_get_type)
ONEBIT_NEVER_CALLED(g_file_read)
ONEBIT_NEVER_CALLED(g_input_stream_close)
ONEBIT_NEVER_CALLED(g_input_stream_read)
ONEBIT_NEVER_CALLED(g_output_stream_close)
ONEBIT_NEVER_CALLED(g_output_stream_flush)
ONEBIT_NEVER_CALLED(g_output_stream_write_all)
ONEBIT_NEVER_CALLED(g_seekable_get_type)
ONEBIT_NEVER_CALLED(g_seekable_seek)
ONEBIT_NEVER_CALLED(g_seekable_tell)
}
