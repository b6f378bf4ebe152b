"""The experiments of Filipović and Jukić, and of Tomioka, Hayashi and Kashima."""
