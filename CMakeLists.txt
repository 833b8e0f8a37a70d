cmake_minimum_required(VERSION 3.24)
project(ocgnn_scale LANGUAGES NONE)
