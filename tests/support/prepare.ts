/** Makes what the tests need from package repositories, which their namespace cannot reach. It is cached. */
import { prepareDebianImage } from "./debian-image.ts";

prepareDebianImage();
