//! Making a store smaller without losing a message.
